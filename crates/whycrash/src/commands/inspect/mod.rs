//! `whycrash inspect`.

mod address;
mod hex_dump;
mod summary;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;
use whycrash_dump::runtimes::ManagedPlace;
use whycrash_dump::{Dump, Place, Process};
use whycrash_model::{Address, Frame, Mapping, MappingKind};

use self::hex_dump::Row;
use crate::commands::explain::SourceArguments;
use crate::output::{self, Block, Document, Format, Printable};
use crate::pipeline::STANDARD_INPUT;

/// Instructions on each side of the address.
const INSTRUCTIONS: usize = 5;
/// Enough code before the address to find where its instructions start.
const CODE: usize = 128;

#[derive(clap::Args)]
pub struct Arguments {
    /// A core or minidump; - is standard input
    dump: PathBuf,
    /// An address in hex, or a register at the fault, a module or a symbol, with an optional +OFFSET
    address: String,
    /// The form of the output
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    sources: SourceArguments,
}

/// What an address is.
#[derive(Serialize)]
struct Inspection {
    address: Address,
    kind: Kind,
    /// The answer in one line.
    summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    module: Option<Within>,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<Within>,
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<Within>,
    /// The id of the thread whose stack it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<u64>,
    /// The functions or methods that run there, the inlined ones first.
    frames: Vec<Frame>,
    /// The mapping that covers it, or else those on each side.
    mappings: Vec<Region>,
    disassembly: Vec<Line>,
    memory: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Code,
    Data,
    JitCode,
    Object,
    Runtime,
    Stack,
    StackGuard,
    Heap,
    File,
    Anonymous,
    Unmapped,
    /// The dump does not list every mapping.
    Unknown,
}

/// Something that covers the address, and the distance from its start.
#[derive(Serialize)]
struct Within {
    name: String,
    offset: Address,
}

#[derive(Serialize)]
struct Region {
    start: Address,
    end: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    permissions: Option<String>,
    holds: String,
}

#[derive(Serialize)]
struct Line {
    address: Address,
    text: String,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let (show_data, modules) = (arguments.sources.show_data, arguments.sources.explainer()?.modules());
    let spinner = output::progress("Reading the dump", None);
    let dump = match arguments.dump == Path::new(STANDARD_INPUT) {
        true => Dump::from_reader("standard input", std::io::stdin().lock(), modules),
        false => Dump::open(&arguments.dump, modules),
    }?;
    let inspection = Inspection::new(&dump, address::parse(&dump, &arguments.address)?, show_data);
    drop(spinner);
    output::print(arguments.format, &inspection)?;
    Ok(ExitCode::SUCCESS)
}

impl Inspection {
    fn new(dump: &Dump, address: u64, show_data: bool) -> Self {
        let (process, place) = (dump.process(), dump.place(address));
        let kind = kind_of(process, &place, address);
        let within =
            |name: &str, start: u64| Within { name: name.to_owned(), offset: Address(address.wrapping_sub(start)) };
        let is_code = matches!(kind, Kind::Code | Kind::JitCode);
        let mappings = if place.mapping.is_some() { [&place.mapping, &None] } else { [&place.below, &place.above] };
        Self {
            address: Address(address),
            kind,
            summary: summary::describe(&place, kind, address),
            module: place.module.as_ref().and_then(|module| Some(within(module.name(), module.range?.start))),
            symbol: place.symbol.as_ref().map(|(symbol, distance)| within(&symbol.name, address - distance)),
            object: match &place.managed {
                Some(ManagedPlace::Object(object)) => Some(within(&object.value.type_name, object.value.range.start)),
                _ => None,
            },
            thread: place.stack_of.as_ref().and_then(|(thread, _)| thread.id),
            frames: match &place.managed {
                Some(ManagedPlace::Code(frames)) => frames.clone(),
                _ => place.calls.clone(),
            },
            mappings: mappings.into_iter().flatten().map(Region::of).collect(),
            disassembly: if is_code { disassemble(process, address) } else { Vec::new() },
            memory: hex_dump::around(process, address, show_data || is_code),
        }
    }
}

fn kind_of(process: &Process, place: &Place, address: u64) -> Kind {
    match (&place.managed, place.mapping.as_ref().map(|mapping| mapping.kind)) {
        (Some(ManagedPlace::Code(_)), _) => Kind::JitCode,
        (Some(ManagedPlace::Object(_)), _) => Kind::Object,
        (_, Some(MappingKind::StackGuard)) => Kind::StackGuard,
        _ if place.stack_of.is_some() => Kind::Stack,
        (Some(ManagedPlace::Region(_)), _) => Kind::Runtime,
        (_, Some(MappingKind::Stack)) => Kind::Stack,
        _ if place.module.is_some() && process.is_executable(address) => Kind::Code,
        _ if place.module.is_some() => Kind::Data,
        (_, Some(MappingKind::Heap)) => Kind::Heap,
        (_, Some(MappingKind::File)) => Kind::File,
        (_, Some(MappingKind::Other)) if process.is_executable(address) => Kind::JitCode,
        (_, Some(MappingKind::Other)) => Kind::Anonymous,
        (_, None) if process.facts.all_mappings_known => Kind::Unmapped,
        (_, None) => Kind::Unknown,
    }
}

fn disassemble(process: &Process, address: u64) -> Vec<Line> {
    let Some(arch) = process.arch() else { return Vec::new() };
    let before = process.bytes_before(address, CODE).len();
    let start = address - before as u64;
    let instructions =
        whycrash_isa::disassemble_around(arch, &process.bytes(start, before + CODE), start, address, INSTRUCTIONS);
    instructions
        .into_iter()
        .map(|(address, instruction)| Line { address: Address(address), text: instruction.text })
        .collect()
}

impl Region {
    fn of(mapping: &Mapping) -> Self {
        let letters = mapping.permissions.map(|allowed| {
            let flags = [(allowed.read, 'r'), (allowed.write, 'w'), (allowed.execute, 'x')];
            flags.into_iter().map(|(is_set, letter)| if is_set { letter } else { '-' }).collect()
        });
        let holds = mapping.path.clone().unwrap_or_else(|| summary::contents(mapping));
        Self { start: Address(mapping.range.start), end: Address(mapping.range.end), permissions: letters, holds }
    }
}

impl Printable for Inspection {
    fn document(&self) -> Document {
        let title = format!("{} is {}", self.address, self.summary);
        let call = |frame: &Frame| {
            let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
            let place = frame.file.as_ref().map(|file| format!("{file}{line}"));
            let inlined = if frame.inlined { "inlined" } else { "" };
            vec![frame.function.clone().unwrap_or_default(), place.unwrap_or_default(), inlined.into()]
        };
        let region = |region: &Region| {
            vec![
                format!("{}-{}", region.start, region.end),
                region.permissions.clone().unwrap_or_default(),
                region.holds.clone(),
            ]
        };
        let line = |line: &Line| {
            format!("{} {}  {}", if line.address == self.address { "=>" } else { "  " }, line.address, line.text)
        };
        let named = self.frames.iter().filter(|frame| frame.function.is_some());
        let mut blocks = vec![Block::Title(title.clone())];
        blocks.extend(Block::rows(named.map(call).collect()).section("Source"));
        blocks.extend(Block::rows(self.mappings.iter().map(region).collect()).section("Mappings"));
        blocks.extend(Block::Code(self.disassembly.iter().map(line).collect()).section("Code"));
        blocks.extend(Block::Code(self.memory.iter().map(|row| row.line(self.address.0)).collect()).section("Memory"));
        if self.memory.iter().any(Row::hides_text) {
            blocks
                .push(Block::Paragraph("Bytes that look like text are shown as **. `--show-data` shows them.".into()));
        } else if self.memory.is_empty() && self.kind != Kind::Unmapped {
            blocks.push(Block::Paragraph("The dump does not hold the bytes there.".into()));
        }
        Document { title, blocks }
    }
}
