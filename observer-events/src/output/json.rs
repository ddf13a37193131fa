//! Appends JSON to a buffer without allocating, for output that is written at every event.

use super::push_number;
use crate::event::{Method, Thread, escape_controls};

pub fn push_key(out: &mut Vec<u8>, key: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

pub fn push_integer(out: &mut Vec<u8>, key: &str, number: impl itoa::Integer) {
    push_key(out, key);
    push_number(out, number);
}

pub fn push_true(out: &mut Vec<u8>, key: &str) {
    push_key(out, key);
    out.extend_from_slice(b"true");
}

pub fn push_null(out: &mut Vec<u8>, key: &str) {
    push_key(out, key);
    out.extend_from_slice(b"null");
}

/// `fields` must push at least one field.
pub fn push_object(out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    fields(out);
    // The brace replaces the comma before the first key.
    out[start] = b'{';
    out.push(b'}');
}

pub fn push_line(out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    push_object(out, fields);
    out.push(b'\n');
}

/// Appends an array with an object for each item.
pub fn push_list<T>(
    out: &mut Vec<u8>,
    key: &str,
    items: impl IntoIterator<Item = T>,
    mut fields: impl FnMut(&mut Vec<u8>, T),
) {
    push_key(out, key);
    out.push(b'[');
    for (position, item) in items.into_iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        push_object(out, |out| fields(out, item));
    }
    out.push(b']');
}

pub fn push_strings(out: &mut Vec<u8>, key: &str, texts: &[String]) {
    push_key(out, key);
    push_texts(out, texts);
}

pub fn push_texts(out: &mut Vec<u8>, texts: &[String]) {
    out.push(b'[');
    for (position, text) in texts.iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        push_text(out, text);
    }
    out.push(b']');
}

pub fn push_string(out: &mut Vec<u8>, key: &str, text: &str) {
    push_key(out, key);
    push_text(out, text);
}

pub fn push_text(out: &mut Vec<u8>, text: &str) {
    let start = out.len();
    let _ = serde_json::to_writer(&mut *out, text);
    // JSON allows DEL and the C1 controls as they are, but a terminal would act on them.
    if out[start..].iter().any(|byte| *byte >= 0x7f) {
        for c in String::from_utf8_lossy(&out.split_off(start)).chars() {
            let mut bytes = [0; 4];
            let plain = &*c.encode_utf8(&mut bytes);
            match escape_controls(plain) == plain {
                true => out.extend_from_slice(plain.as_bytes()),
                false => out.extend_from_slice(format!("\\u{:04x}", u32::from(c)).as_bytes()),
            }
        }
    }
}

pub fn push_thread(out: &mut Vec<u8>, thread: &Thread) {
    push_integer(out, "tid", thread.tid.0);
    push_string(out, "thread", thread.name());
    if let Some(id) = thread.virtual_id {
        push_integer(out, "virtual_thread_id", id);
    }
    if thread.java_name.is_none() {
        push_true(out, "thread_fallback");
    }
}

pub fn method_fields(out: &mut Vec<u8>, method: &Method) {
    push_string(out, "class", &method.class);
    push_string(out, "method", &method.name);
    push_string(out, "sig", &method.signature);
    if let Some(loader) = &method.loader {
        push_string(out, "loader", loader);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_and_no_control_is_left_bare() {
        let text = "q\"\\\n\x1b\x7f\u{9b}\u{2028}é𐐀";
        let mut out = b"{\"a\":0".to_vec();
        push_string(&mut out, "text", text);
        let line = String::from_utf8(out).unwrap() + "}";
        assert_eq!(escape_controls(&line), line);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["text"], text);
    }
}
