//! Loads the embedded eBPF object: its maps at once, and each program on request.
//!
//! aya 0.14's own loader cannot load a program for uprobe_multi, so its parts are used one by one.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapData};
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::bpf_func_id::{BPF_FUNC_copy_from_user, BPF_FUNC_probe_read_user};
use aya_obj::generated::bpf_insn;
use observer_ebpf::spec::Config;

use super::sys::{self, ProgramKind};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../observer-ebpf/jvmscope.bpf.o");
const VERIFIER_LOG_BYTES: usize = 16 << 20;
const VERIFIER_LOG_LINES_SHOWN: usize = 20;

pub struct Object {
    object: aya_obj::Object,
    btf: OwnedFd,
    maps: HashMap<String, MapData>,
}

impl Object {
    /// `sizes` overrides the capacity of the maps that it names.
    pub fn load(config: &Config, sizes: &[(&str, u32)], logs: bool) -> Result<Self> {
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let log_level = [if logs { u8::MAX } else { 0 }];
        let globals =
            [("CONFIG", (bytemuck::bytes_of(config), true)), ("AYA_LOG_LEVEL", (&log_level[..], true))];
        object.patch_map_data(globals.into())?;
        // Linux 6.1 has all of these.
        let features = BtfFeatures::new(true, true, true, false, true, true, true, true);
        let btf = object.fixup_and_sanitize_btf(&features)?.context("the eBPF object has no BTF")?;
        let btf = sys::load_btf(&btf.to_bytes()).context(
            "the kernel refused a BPF call; jvmscope needs root outside any user namespace, and no lockdown or seccomp filter that forbids BPF",
        )?;

        let mut definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, definition) in &mut definitions {
            if let Some((_, size)) = sizes.iter().find(|(sized, _)| sized == name) {
                definition.set_max_entries(*size);
            }
            let map = MapData::create(definition.clone(), name, Some(btf.as_fd()))?;
            if !definition.data().is_empty() {
                sys::freeze_with(map.fd().as_fd(), definition)?;
            }
            maps.insert(name.clone(), map);
        }
        let text = object.functions.keys().map(|(section, _)| *section).collect();
        let created =
            maps.iter().map(|(name, map)| (name.as_str(), map.fd().as_fd().as_raw_fd(), &definitions[name]));
        object.relocate_maps(created, &text)?;
        object.relocate_calls(&text)?;
        Ok(Self { object, btf, maps })
    }

    pub fn load_program(&self, name: &str, kind: ProgramKind) -> Result<OwnedFd> {
        self.load_edited(name, kind, |_| {})
    }

    /// Loads a program that cannot sleep, so its reads of user memory switch to the helper that does not sleep and
    /// takes the same arguments. `constant` is a placeholder in the code, and the value to replace it with.
    pub fn load_non_sleepable(
        &self,
        name: &str,
        kind: ProgramKind,
        constant: Option<(i32, i32)>,
    ) -> Result<OwnedFd> {
        const CALL: u8 = 0x85;
        self.load_edited(name, kind, |instruction| {
            if instruction.code == CALL
                && instruction.src_reg() == 0
                && instruction.imm == BPF_FUNC_copy_from_user as i32
            {
                instruction.imm = BPF_FUNC_probe_read_user as i32;
            } else if let Some((_, replacement)) =
                constant.filter(|(placeholder, _)| instruction.imm == *placeholder)
            {
                instruction.imm = replacement;
            }
        })
    }

    fn load_edited(&self, name: &str, kind: ProgramKind, edit: impl Fn(&mut bpf_insn)) -> Result<OwnedFd> {
        let program = self.object.programs.get(name).with_context(|| format!("no eBPF program {name}"))?;
        let mut function = self.object.functions[&program.function_key()].clone();
        for instruction in &mut function.instructions {
            edit(instruction);
        }
        let load =
            |log: &mut [u8]| sys::load_program(&function, kind, &program.license, self.btf.as_fd(), log);
        load(&mut []).map_err(|error| {
            let mut log = vec![0; VERIFIER_LOG_BYTES];
            let _ = load(&mut log);
            let log = String::from_utf8_lossy(&log);
            let lines: Vec<_> = log.split('\0').next().unwrap_or_default().lines().collect();
            let tail = lines[lines.len().saturating_sub(VERIFIER_LOG_LINES_SHOWN)..].join("\n");
            anyhow!("the kernel refused the eBPF program {name}: {error}; please report this, with `uname -r` and:\n{tail}")
        })
    }

    /// Returns a duplicate descriptor, because the programs refer to the map by the object's own.
    pub fn map(&self, name: &str) -> Result<MapData> {
        let map = self.maps.get(name).with_context(|| format!("no eBPF map {name}"))?;
        Ok(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?)
    }

    pub fn typed_map<T: TryFrom<Map, Error = aya::maps::MapError>>(&self, name: &str) -> Result<T> {
        Ok(Map::from_map_data(self.map(name)?)?.try_into()?)
    }
}
