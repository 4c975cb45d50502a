//! The processor: from the copy of `/proc/cpuinfo`, or else from its family and model.

use minidump::format::XSTATE_CONFIG_FEATURE_MSC_INFO;
use whycrash_isa::Cpu;
use whycrash_model::Fact;

use super::{StreamType, Streams};

pub(super) fn describe(streams: &Streams) -> Option<Fact<Cpu>> {
    let listed =
        streams.raw(StreamType::LinuxCpuInfo).and_then(|text| Cpu::from_cpuinfo(&String::from_utf8_lossy(text)));
    if let Some(cpu) = listed {
        return Some(Fact::stated(Cpu { arch: streams.arch.or(cpu.arch), ..cpu }, "minidump: /proc/cpuinfo"));
    }
    streams.arch.filter(|arch| arch.is_x86())?;
    let enabled = enabled_state(streams).map(Cpu::from_xcr0);
    let Some(mut cpu) = by_model(streams) else {
        return enabled.map(|cpu| Fact::stated(Cpu { arch: streams.arch, ..cpu }, "minidump: enabled register state"));
    };
    if let Some(enabled) = enabled {
        // A hypervisor hides features of the model that it names, and may show the features of a later one.
        let unusable: Vec<_> = enabled.absent.union(&enabled.disabled).cloned().collect();
        cpu.disabled.extend(unusable.iter().filter(|feature| cpu.present.remove(feature)).cloned());
        cpu.absent.retain(|feature| !enabled.present.contains(feature));
    }
    Some(Fact::inferred(Cpu { arch: streams.arch, ..cpu }, "minidump: the CPU's family and model"))
}

fn by_model(streams: &Streams) -> Option<Cpu> {
    let raw = &streams.system.raw;
    // The vendor's name shares its place with a mask of features, which is what 64-bit Windows writes.
    let vendor = str::from_utf8(&raw.cpu.data[..12]).ok().filter(|name| name.bytes().all(|byte| byte >= b' '));
    Cpu::from_family_model(vendor.unwrap_or_default(), raw.processor_level.into(), (raw.processor_revision >> 8).into())
}

/// XCR0, which Windows 10 and later record.
fn enabled_state(streams: &Streams) -> Option<u64> {
    let state: &XSTATE_CONFIG_FEATURE_MSC_INFO = streams.misc.as_ref()?.raw.xstate_data()?;
    Some(state.enabled_features).filter(|features| features & 3 == 3)
}
