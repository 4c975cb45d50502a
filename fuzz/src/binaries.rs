//! Programs, debug files, packages and single instructions.

use std::io::Write;
use std::sync::Arc;

use whycrash_binary::{
    Bytes, FileRequest, Files, Format, FoundFile, FrameRegisters, ModuleId, Modules, NoFiles, ObjectFile, UnwindFrame,
};
use whycrash_isa::{Arch, Cpu, Instruction};

const ARCHITECTURES: [Arch; 6] = [Arch::X86_64, Arch::X86, Arch::Aarch64, Arch::S390x, Arch::Ppc64le, Arch::Ppc64];
/// The debug id of `crasher.pdb` among the minidump fixtures.
const PDB_ID: &str = "6A0101BD8372C46D4C4C44205044422E1";

/// Offers one file, whatever is asked for.
struct OnlyFile(FoundFile);

impl Files for OnlyFile {
    fn find<'a>(&'a self, _: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a> {
        Box::new(std::iter::once(self.0.clone()))
    }
}

/// Names and unwinds places all over an ELF, PE, Mach-O, PDB or `.sym` file.
pub fn module(input: &[u8]) {
    let found = FoundFile { path: "module".into(), bytes: Bytes::new(input.to_vec()) };
    let object = ObjectFile::parse(&found).into_iter().next();
    let arch = object.as_ref().and_then(ObjectFile::arch).unwrap_or(Arch::X86_64);
    let id = ModuleId {
        path: "module".into(),
        arch: Some(arch),
        format: object.as_ref().map_or(Format::Pe, ObjectFile::format),
        build_id: object.as_ref().and_then(ObjectFile::build_id).map(str::to_owned),
        debug_path: Some("module.pdb".into()),
        debug_id: Some(PDB_ID.into()),
        ..ModuleId::default()
    };
    let code = object.iter().flat_map(ObjectFile::segments).find(|segment| segment.executable);
    let code = code.map_or(0x1000..0x2040, |segment| segment.offsets.clone());
    let module = Modules::new(Arc::new(OnlyFile(found))).get(&id);
    module.symbol_named("main");
    module.export_named("main");
    module.imports();
    let mut registers = FrameRegisters::new(0x1000);
    (0..33).for_each(|number| registers.set(number, 0x7000_0000));
    let memory = |address: u64, buffer: &mut [u8]| {
        buffer.fill(address as u8);
        true
    };
    for offset in code.clone().step_by((code.end.saturating_sub(code.start) as usize / 96).max(4)) {
        module.calls_at(offset);
        module.function_at(offset);
        module.variable_in("rdi", offset);
        let is_return_address = &|word: u64| word & 16 == 0;
        module.step(&UnwindFrame { arch, base: 0, offset, registers: &registers, memory: &memory, is_return_address });
    }
}

/// Audits a binary or a package: for a CPU, or for its oldest level.
pub fn audit(input: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    file.write_all(input).expect("there is room in it");
    let cpu = Cpu::named("x86-64").expect("it is a level");
    let _ = (whycrash_audit::sites(input, &cpu), whycrash_audit::float_control_sites(input));
    for cpu in [Some(cpu), None] {
        let options = whycrash_audit::Options { cpu, most_findings: 3, debug_files: Arc::new(NoFiles) };
        whycrash_audit::audit(&[file.path().to_owned()], &options, &|_| ());
    }
}

/// Reads the input as machine code, as assembly text, as a symbol and as a CPU's name.
pub fn instruction(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for arch in ARCHITECTURES {
        whycrash_isa::encoding(arch, input);
        whycrash_isa::looks_like_data(arch, input);
        for start in [0, u64::MAX - input.len() as u64] {
            whycrash_isa::call_before(arch, input, start);
            whycrash_isa::disassemble_around(arch, input, start, start + input.len() as u64 / 2, 4);
        }
        Instruction::parse(Some(arch), &text);
    }
    Instruction::parse(None, &text);
    whycrash_binary::demangle(&text);
    let _ = Cpu::named(&text);
}
