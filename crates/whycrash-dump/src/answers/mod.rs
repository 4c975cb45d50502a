//! Answers to the questions that rules ask of a dump.

mod abort_message;
mod code;
mod exception;
mod float_mask;
mod glibc;
mod rust_panic;

use whycrash_binary::ModuleId;
use whycrash_model::{Crash, Fact, Inspector, Observation, Question, Signal};

use crate::runtimes::ManagedPlace;
use crate::{Dump, Process};

impl Inspector for Dump {
    fn answer(&self, crash: &Crash, question: &Question) -> Vec<Fact<Observation>> {
        let process = self.process();
        // A packed core holds its answers. Only debug files, which its machine may have lacked, can add to them.
        if self.packed().is_some() && !matches!(question, Question::Variable(_) | Question::Symbol(_)) {
            return Vec::new();
        }
        let answer = match question {
            Question::Variable(register) => variable(process, crash, register),
            Question::Object(address) => object(self, *address),
            Question::Symbol(address) => symbol(process, *address),
            Question::FreedMark(value) => glibc::freed_mark(process, *value),
            Question::CodeIntegrity => code::flaw(process, crash),
            Question::FileSize(path) => file_size(process, path),
            Question::FloatMaskChangers => return float_mask::changers(process),
            Question::ThrownException => exception::uncaught(process, crash),
            Question::Guard(_) => None,
        };
        answer.into_iter().collect()
    }
}

/// Adds what a process that aborted left in its memory about the reason.
pub(crate) fn add_last_words(process: &Process, crash: &mut Crash) {
    if crash.fault.signal() == Some(Signal::Abrt) {
        crash.observations.extend(abort_message::find(process, crash));
        crash.observations.extend(exception::uncaught(process, crash));
        if !crash.observations.iter().any(|fact| fact.value.ends_process()) {
            crash.observations.extend(rust_panic::find(process, crash));
        }
    }
}

fn variable(process: &Process, crash: &Crash, register: &str) -> Option<Fact<Observation>> {
    let pc = crash.pc()?;
    let module = process.module_at(pc)?;
    let expression = process.file(module).variable_in(register, pc - module.range.start)?;
    let observation = Observation::Variable { register: register.to_owned(), expression };
    Some(Fact::stated(observation, format!("debug information of {}", module.name())))
}

fn object(dump: &Dump, address: u64) -> Option<Fact<Observation>> {
    dump.runtimes().iter().find_map(|runtime| match runtime.locate(dump.process(), address)? {
        ManagedPlace::Object(object) => Some(object.with(Observation::Object(object.value.clone()))),
        _ => None,
    })
}

fn symbol(process: &Process, address: u64) -> Option<Fact<Observation>> {
    let source = format!("symbols of {}", process.module_at(address)?.name());
    Some(Fact::stated(Observation::Symbol { address, name: process.symbol_at(address)?.0.name }, source))
}

fn file_size(process: &Process, path: &str) -> Option<Fact<Observation>> {
    let size = process.files().file_size(&ModuleId { path: path.to_owned(), ..ModuleId::default() })?;
    Some(Fact::stated(Observation::FileSize { path: path.to_owned(), size }, "the file as it is now"))
}
