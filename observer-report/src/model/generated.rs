//! Stable names for generated classes and methods. Their own hold a counter, a hash or an address, which differs in
//! each JVM and each run.

use std::borrow::Cow;
use std::sync::LazyLock;

use observer_events::event::sample::FunctionName;
use regex::bytes::{Captures, Regex};

/// Each match is replaced by its capture group.
const PATTERNS: [&str; 9] = [
    // Lambdas, and the addresses or hashes that end hidden and anonymous classes.
    r"(\$\$Lambda)(?:\$[0-9]+)?(?:[+/.](?:0x[0-9a-f]+|[0-9]+))?",
    r"(LambdaForm\$[A-Z]+)[0-9]*(?:[+/.](?:0x[0-9a-f]+|[0-9]+))?",
    r"()[+/.]0x[0-9a-f]{8,16}",
    // The JDK's proxies with their modules' packages, and its accessors for reflection.
    r"((?:^|[/.])\$Proxy|\bjdk[/.]proxy|\bGenerated(?:Method|Constructor|SerializationConstructor)Accessor)[0-9]+\b",
    // CGLIB, as Spring and Guice have it too, and its methods.
    r"(\$\$[A-Za-z]*(?:CGLIB|ByGuice)(?:\$\$FastClass)?)\$\$-?[0-9a-f]+(?:_[0-9]+)?\b",
    r"(^CGLIB\$.+)\$[0-9]+$",
    // Byte Buddy, as Mockito and Hibernate have it too, and its methods.
    r"(\$(?:ByteBuddy|MockitoMock|HibernateProxy|HibernateBasicProxy|HibernateInstantiator))\$(?:[A-Za-z0-9]{8}|[0-9]+)\b",
    r"(\$(?:auxiliary|accessor|original))\$[A-Za-z0-9]{8}\b",
    // Javassist.
    r"(_\$\$_j(?:vst|avassist))[0-9a-f]*_[0-9a-f]+\b",
];

static GENERATED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?-u){}", PATTERNS.join("|"))).expect("the patterns are tested"));

/// A nested class such as `$Listener` is as long as a random suffix, and one in 1,000 of those looks like it.
fn is_word(suffix: &[u8]) -> bool {
    matches!(suffix, [b'$', b'A'..=b'Z', rest @ ..] if rest.iter().all(u8::is_ascii_lowercase))
}

pub fn stable(name: &str) -> Cow<'_, str> {
    let kept = |found: &Captures<'_>| {
        let kept = found.iter().skip(1).flatten().next().map_or(&[][..], |kept| kept.as_bytes());
        Vec::from(if is_word(&found[0][kept.len()..]) { &found[0] } else { kept })
    };
    match GENERATED.replace_all(name.as_bytes(), kept) {
        Cow::Owned(shorter) if shorter.len() < name.len() => {
            String::from_utf8_lossy(&shorter).into_owned().into()
        }
        _ => name.into(),
    }
}

/// `None` for a function that is not generated.
pub fn stable_names(names: &FunctionName) -> Option<FunctionName> {
    let parts = names
        .kind
        .is_java()
        .then(|| [&names.owner, &names.name, &names.signature].map(|part| stable(part)))?;
    parts.iter().any(|part| matches!(part, Cow::Owned(_))).then(|| {
        let [owner, name, signature] = parts.map(Into::into);
        FunctionName { kind: names.kind, owner, name, signature }
    })
}

#[cfg(test)]
mod tests {
    use super::stable;

    #[test]
    fn what_differs_between_runs_is_left_out() {
        for (real, expected) in [
            ("a/B$$Lambda$12/1831932724", "a/B$$Lambda"),
            ("a/B$$Lambda$12+0x0000000800c01a08", "a/B$$Lambda"),
            ("a/B$$Lambda+0x00007f3c1c000a08", "a/B$$Lambda"),
            ("java/lang/invoke/LambdaForm$DMH+0x00007f3c1c000400", "java/lang/invoke/LambdaForm$DMH"),
            ("a/Hidden+0x00007f3c1c000400", "a/Hidden"),
            ("jdk/proxy2/$Proxy7", "jdk/proxy/$Proxy"),
            ("$Proxy0", "$Proxy"),
            ("(Lcom/sun/proxy/$Proxy123;I)V", "(Lcom/sun/proxy/$Proxy;I)V"),
            ("jdk/internal/reflect/GeneratedMethodAccessor3", "jdk/internal/reflect/GeneratedMethodAccessor"),
            (
                "a/B$$EnhancerBySpringCGLIB$$1a2b3c4d$$FastClassByCGLIB$$9f_2",
                "a/B$$EnhancerBySpringCGLIB$$FastClassByCGLIB",
            ),
            ("a/B$$SpringCGLIB$$0", "a/B$$SpringCGLIB"),
            ("a/B$$SpringCGLIB$$FastClass$$1", "a/B$$SpringCGLIB$$FastClass"),
            ("CGLIB$save$3", "CGLIB$save"),
            ("a/B$ByteBuddy$xY3kLm9Q$auxiliary$Ab12Cd34", "a/B$ByteBuddy$auxiliary"),
            ("a/B$MockitoMock$1234567890", "a/B$MockitoMock"),
            ("save$accessor$xY3kLm9Q", "save$accessor"),
            ("a/B_$$_jvst3f2_1a", "a/B_$$_jvst"),
        ] {
            assert_eq!(stable(real), expected);
        }
    }

    #[test]
    fn written_names_stay() {
        for name in [
            "a/B$1",
            "lambda$main$0",
            "a/Proxy7",
            "a/B$Proxy2Handler",
            "a/Sha256",
            "access$000",
            "é$Proxy",
            "a/B$Proxy1",
            "a/B$ByteBuddy$Listener",
        ] {
            assert_eq!(stable(name), name);
        }
    }
}
