//! What an address is, in one line.

use whycrash_dump::Place;
use whycrash_dump::runtimes::ManagedPlace;
use whycrash_model::{Fact, HeapObject, Mapping, MappingKind, file_name};

use super::Kind;
use crate::output::counted;

/// An address this far from a mapping has nothing to do with it.
const NEAR: u64 = 1 << 20;
/// Linux maps nothing below this by default.
const NULL_REGION: u64 = 64 << 10;

/// The words that follow "ADDRESS is".
pub(super) fn describe(place: &Place, kind: Kind, address: u64) -> String {
    match (kind, &place.managed, &place.mapping) {
        (_, Some(ManagedPlace::Code(frames)), _) => match frames.last().and_then(|frame| frame.function.as_ref()) {
            Some(method) => format!("in generated code, in {method}"),
            None => "in generated code".into(),
        },
        (_, Some(ManagedPlace::Object(object)), _) => in_object(object, address),
        (Kind::Runtime, Some(ManagedPlace::Region(region)), _) => format!("in {region}"),
        (Kind::Stack | Kind::StackGuard, ..) if place.stack_of.is_some() => on_stack(place, kind, address),
        (Kind::Code | Kind::Data, ..) => in_module(place, kind, address),
        (_, _, Some(mapping)) => format!("{} into {}", bytes(address - mapping.range.start), contents(mapping)),
        (Kind::Unmapped, ..) => format!("not mapped{}", nearby(place, address)),
        _ => format!("in no mapping that the dump lists{}", nearby(place, address)),
    }
}

/// What a mapping holds.
pub(super) fn contents(mapping: &Mapping) -> String {
    match (&mapping.path, mapping.kind) {
        (Some(path), _) => format!("a mapping of {}", file_name(path)),
        (_, MappingKind::Stack) => "a stack".into(),
        (_, MappingKind::StackGuard) => "the guard of a stack".into(),
        (_, MappingKind::Heap) => "the heap".into(),
        _ if mapping.permissions.is_some_and(|allowed| allowed.execute) => "code that belongs to no file".into(),
        _ => "anonymous memory".into(),
    }
}

fn in_object(object: &Fact<HeapObject>, address: u64) -> String {
    let HeapObject { range, type_name, data } = &object.value;
    let doubt = if object.inferred { "probably " } else { "" };
    match address.wrapping_sub(range.start) {
        0 => format!("{doubt}the start of a {type_name}"),
        offset if *data == Some(address) => format!("{doubt}{} inside a {type_name}, at its data", bytes(offset)),
        offset => format!("{doubt}{} inside a {type_name}", bytes(offset)),
    }
}

fn on_stack(place: &Place, kind: Kind, address: u64) -> String {
    let Some((thread, sp)) = &place.stack_of else { return "on a stack".into() };
    let id = thread.id.map(|id| format!(" {id}")).unwrap_or_default();
    let name = thread.name.as_ref().map(|name| format!(" \"{name}\"")).unwrap_or_default();
    let part = if kind == Kind::StackGuard { "in the guard below" } else { "on" };
    let distance = match address.cmp(sp) {
        std::cmp::Ordering::Equal => "at".into(),
        std::cmp::Ordering::Greater => format!("{} above", bytes(address - sp)),
        std::cmp::Ordering::Less => format!("{} below", bytes(sp - address)),
    };
    format!("{part} the stack of thread{id}{name}, {distance} its stack pointer")
}

fn in_module(place: &Place, kind: Kind, address: u64) -> String {
    let Some(module) = &place.module else { return "in a module".into() };
    let what = if kind == Kind::Code { "code" } else { "data" };
    let offset = format!("{}+{:#x}", module.name(), address - module.range.map_or(address, |range| range.start));
    match &place.symbol {
        Some((symbol, 0)) => format!("{}, {what} at {offset}", symbol.name),
        Some((symbol, distance)) => format!("{}+{distance:#x}, {what} at {offset}", symbol.name),
        None => format!("{what} at {offset}"),
    }
}

fn nearby(place: &Place, address: u64) -> String {
    let below = place.below.as_ref().map(|mapping| (address - mapping.range.end, "past the end of", mapping));
    let above = place.above.as_ref().map(|mapping| (mapping.range.start - address, "before", mapping));
    match below.into_iter().chain(above).min_by_key(|(distance, ..)| *distance) {
        _ if address == 0 => ": it is null".into(),
        _ if address < NULL_REGION => format!(": it is null plus {address}"),
        Some((0, side, mapping)) => format!(": it is just {side} {}", contents(mapping)),
        Some((distance, side, mapping)) if distance <= NEAR => {
            format!(": it is {} {side} {}", bytes(distance), contents(mapping))
        }
        _ => ", and near nothing that is".into(),
    }
}

fn bytes(count: u64) -> String {
    counted(count, "byte")
}
