//! The aliases that are generated from the JNI table.

use super::*;

#[test]
fn entries_have_probestr_in_icedteas_format() {
    let mut run = Run::start("probe hotspot.jni.* { log(probestr) }");
    run.fire("DefineClass__entry", &[Int(16), Text("a/B"), Int(0), Int(255), Int(300)]);
    run.fire("RegisterNatives__entry", &[Int(16), Int(17), Int(18), Int(19)]);
    run.fire("CallNonvirtualVoidMethodA__entry", &[Int(16), Int(17), Int(18), Int(19)]);
    run.fire("SetStaticShortField__entry", &[Int(16), Int(17), Int(18), Int(-19)]);
    let expected = [
        "DefineClass(env=0x10,clazz='a/B',loader=0x0,buf=0xff,buflen=300)",
        "RegisterNatives(env=0x10,clazz=0x11,methods=0x12,nmethods=19)",
        "CallNonvirtualVoidMethodA(env=0x10,obj=0x11,methodid=0x13)",
        "SetStaticShortField(env=0x10,clazz=0x11,field=0x12,value=-19)",
    ];
    assert_eq!(run.output().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn returns_have_retstr_in_the_style_of_their_type() {
    let mut run = Run::start(r#"probe hotspot.jni.*.return { printf("%s=%s ", name, retstr) }"#);
    run.fire("GetStaticObjectField__return", &[Int(255)]);
    run.fire("CallIntMethodV__return", &[Int(-7)]);
    run.fire("GetStringUTFChars__return", &[Text("text")]);
    run.fire("GetFloatField__return", &[]);
    assert_eq!(
        run.output(),
        "GetStaticObjectField=0xff CallIntMethodV=-7 GetStringUTFChars=text GetFloatField= "
    );
}

#[test]
fn wildcards_reach_jni_only_across_its_dot() {
    let marks = |point: &str| Run::start(&format!("probe {point} {{ next }}")).plan.iter().count();
    assert_eq!(marks("hotspot.*"), 48);
    assert_eq!(marks("hotspot.jni.*"), 238);
    assert_eq!(marks("hotspot.*.*.return"), 237);
    assert_eq!(marks("hotspot.**"), 48 + 238 + 237);
    assert_eq!(marks("mine = hotspot.jni.Throw {} probe mine"), 1);
}

#[test]
fn the_catalogue_and_the_aliases_read_the_same_values() {
    let aliases: Vec<_> = catalog().aliases.into_iter().filter(|alias| alias.group == "jni").collect();
    let probe = |alias: &observer_events::probe::Alias| {
        let prints: String = alias.fields.iter().map(|field| format!("print({});", field.name)).collect();
        format!("probe {} {{ {prints} }}\n", alias.name)
    };
    let run = Run::start(&aliases.iter().map(probe).collect::<String>());
    assert_eq!(run.plan.iter().count(), aliases.len());
    for (alias, (_, planned)) in aliases.iter().zip(run.plan.iter()) {
        assert_eq!(planned.mark, alias.mark);
        assert_eq!(planned.reads, alias.fields.iter().map(|field| field.read).collect::<Vec<_>>());
    }
}
