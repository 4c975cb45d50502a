//! The piece of evidence that is being read.
//!
//! A report's first line begins a new piece. Frames, registers and listings join the current one. Whether two pieces
//! tell of one crash is left to merging.

mod facts;
mod finish;
mod stacks;
mod state;
mod stream;
mod traps;

use std::mem;
use std::rc::Rc;

use whycrash_model::{Arch, Crash, Fact, Frame, RuntimeKind};

use crate::cue::Hit;
use crate::parse::{disassembly, hex_dump, platform, registers, time};
pub(crate) use facts::message;
pub(crate) use stacks::{MAX_FRAMES, Role, Stacks, Style};
pub(crate) use stream::Stream;

/// What wrote the current piece.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Producer {
    /// No first line was seen.
    #[default]
    Unknown,
    /// A record with no stack of its own, such as a shell's or an event log's.
    Notice,
    /// A dying program, whose stack may follow.
    Message,
    Kernel,
    OomKiller,
    Strace,
    Coredumpctl,
    Debugger,
    Sanitizer,
    Valgrind,
    Mpi,
    Apple,
    Android,
    Breakpad,
    Runtime(RuntimeKind),
}

/// What a [`Section`] did with a line.
pub(crate) enum Step {
    Took,
    /// The line is for others, and the section goes on.
    Passed,
    /// The line is for others, and the section is over.
    Ended,
    /// The line was the section's last.
    TookLast,
}

/// A run of lines that have no cues of their own. It sees each line first.
pub(crate) trait Section {
    fn read(&mut self, draft: &mut Draft, line: &str) -> Step;
    /// Called once, when the section or its piece ends.
    fn close(&mut self, _: &mut Draft) {}
}

impl<Read: FnMut(&mut Draft, &str) -> Step> Section for Read {
    fn read(&mut self, draft: &mut Draft, line: &str) -> Step {
        self(draft, line)
    }
}

#[derive(Default)]
pub(crate) struct Draft {
    pub crash: Crash,
    pub producer: Producer,
    /// What the report says about the place of the fault, apart from its stack.
    pub site: Frame,
    /// The frame that a tool's own analysis blames. It may be a caller of the site.
    pub blamed: Option<Frame>,
    pub stacks: Stacks,
    pub registers: registers::Dump,
    /// The stack pointer, where a report gives it apart from the registers.
    pub stack_pointer: Option<Fact<u64>>,
    pub listing: Vec<disassembly::Row>,
    pub memory: Vec<hex_dump::Row>,
    /// Whether registers and marked instructions no longer show the moment of the fault.
    pub past_fault: bool,
    /// Whether the next listed address is the pc, since the debugger was asked for that.
    pub pc_is_next: bool,
    /// Whether the piece, as far as it has been read, is of a process that lived on.
    pub is_harmless: bool,
    /// Whether the process is known to have died, even if nothing shows how or where.
    pub is_fatal: bool,
    /// Turns `fields` into facts, once the whole piece has been read.
    pub epilogue: Option<fn(&mut Draft)>,
    /// Numbers whose meaning depends on later lines, and marks of what has been seen.
    fields: Vec<Fact<(&'static str, u64)>>,
    section: Option<Box<dyn Section>>,
    first_line: Option<u64>,
    /// The architecture that the piece's paths name.
    named_arch: Option<Arch>,
    pub stream: Stream,
}

impl Draft {
    pub fn new(input: Rc<str>) -> Self {
        Self { stream: Stream::new(input), ..Self::default() }
    }

    /// Ends the current piece.
    pub fn close(&mut self) {
        self.end_section();
        if let Some(epilogue) = self.epilogue.take() {
            epilogue(self);
        }
        if self.is_announced() || !self.crash.observations.is_empty() {
            finish::finish(self);
        }
        *self = Self { stream: mem::take(&mut self.stream), ..Self::default() };
    }

    /// Ends the current piece and begins the next at this line.
    pub fn begin(&mut self, producer: Producer) {
        self.close();
        self.first_line = Some(self.stream.line);
        let process = &mut self.crash.process;
        (process.id, process.time) = (self.stream.pid, time::parse(&self.stream.stamp));
        process.host = Some(self.stream.host.clone()).filter(|host| !host.is_empty());
        self.join(producer);
    }

    /// Begins a piece at a line that the producer starts with the cue, so that all before the cue is a log's prefix.
    pub fn begin_at(&mut self, producer: Producer, hit: &Hit<'_>) {
        self.begin(producer);
        self.stream.learn_prefix(hit.lead());
    }

    /// Goes on with the producer's piece, or with a fragment that lacks its first line.
    pub fn join(&mut self, producer: Producer) {
        if self.producer == Producer::Unknown {
            self.producer = producer;
            if let Producer::Runtime(kind) = producer {
                self.crash.runtime.kind = Some(kind);
            }
        } else if self.producer != producer {
            self.begin(producer);
        }
    }

    /// Like [`Self::join`], for the line that gives the signal. A second such line is another crash.
    pub fn join_before_signal(&mut self, producer: Producer) {
        if self.producer != producer || self.crash.fault.signal.as_ref().is_some_and(|signal| !signal.inferred) {
            self.begin(producer);
        }
    }

    /// Begins a piece that is no crash, so that its frames and registers are not taken for those of one.
    pub fn begin_harmless(&mut self) {
        self.begin(Producer::Message);
        self.is_harmless = true;
    }

    /// Puts the piece before the earlier ones of its process.
    pub fn put_first(&mut self) {
        let pieces = self.stream.finished.iter().filter(|(_, piece)| piece.process.id == self.crash.process.id);
        self.stream.rank_next = pieces.map(|(line, _)| line.saturating_sub(1)).min();
    }

    /// `Some` if this producer wrote the current piece.
    pub fn within(&self, producer: Producer) -> Option<()> {
        (self.producer == producer).then_some(())
    }

    /// The value of a line that starts with its cue, in this producer's piece.
    pub fn value_within<'a>(&self, producer: Producer, hit: &Hit<'a>) -> Option<&'a str> {
        self.within(producer).filter(|()| hit.before.is_empty()).map(|()| hit.after.trim())
    }

    /// Whether anything suggests that a report is under way.
    pub fn is_announced(&self) -> bool {
        self.producer != Producer::Unknown
            || !self.stacks.is_empty()
            || !self.listing.is_empty()
            || !self.registers.is_empty()
    }

    /// Lets `section` see the following lines.
    pub fn follow(&mut self, section: impl Section + 'static) {
        self.end_section();
        self.section = Some(Box::new(section));
    }

    /// Gives the following lines to `read`, up to the first that it cannot read. Empty lines do not count.
    pub fn follow_while(&mut self, mut read: impl FnMut(&mut Self, &str) -> Option<()> + 'static) {
        self.follow(move |draft: &mut Self, line: &str| match line {
            "" => Step::Took,
            _ => read(draft, line).map_or(Step::Ended, |()| Step::Took),
        });
    }

    /// Offers `read` the next line that is not empty.
    pub fn follow_once(&mut self, mut read: impl FnMut(&mut Self, &str) -> Option<()> + 'static) {
        self.follow(move |draft: &mut Self, line: &str| match line {
            "" => Step::Took,
            _ => read(draft, line).map_or(Step::Ended, |()| Step::TookLast),
        });
    }

    fn end_section(&mut self) {
        if let Some(mut section) = self.section.take() {
            section.close(self);
        }
    }

    /// Returns whether the current section took the line.
    pub fn continue_section(&mut self, line: &str) -> bool {
        let Some(mut section) = self.section.take() else { return false };
        let step = section.read(self, line);
        if matches!(step, Step::Took | Step::Passed) && self.section.is_none() {
            self.section = Some(section);
        } else {
            section.close(self);
        }
        matches!(step, Step::Took | Step::TookLast) && !line.is_empty()
    }

    /// Takes the hints that any line may give.
    pub fn leave_line(&mut self, line: &str, was_read: bool) {
        if !was_read {
            return self.stream.overhear(line);
        }
        if self.is_announced() {
            self.first_line.get_or_insert(self.stream.line);
            self.named_arch = self.named_arch.or_else(|| platform::arch_in(line));
        }
    }

    /// Runs `read` as if the input were at an earlier line.
    pub fn as_of_line(&mut self, line: u64, read: impl FnOnce(&mut Self)) {
        let now = mem::replace(&mut self.stream.line, line);
        read(self);
        self.stream.line = now;
    }

    /// Records facts about the machine or the runtime, apart from the current piece.
    pub fn aside(&mut self, describe: impl FnOnce(&mut Crash, String)) {
        let mut piece = Crash { inputs: vec![self.stream.input.to_string()], ..Crash::default() };
        describe(&mut piece, self.source());
        self.stream.finished.push((self.stream.line, piece));
    }

    /// Keeps the first value of a field for the epilogue.
    pub fn set_field(&mut self, name: &'static str, value: u64) {
        if !self.has_seen(name) {
            self.fields.push(Fact::stated((name, value), self.source()));
        }
    }

    pub fn field(&self, name: &str) -> Option<Fact<u64>> {
        self.fields.iter().find(|fact| fact.value.0 == name).map(|fact| fact.with(fact.value.1))
    }

    /// Notes that a part of the report has been passed.
    pub fn mark_seen(&mut self, part: &'static str) {
        self.set_field(part, self.stream.lines_read);
    }

    /// How many lines ago a part was first passed.
    pub fn lines_since(&self, part: &str) -> Option<u64> {
        self.field(part).map(|seen| self.stream.lines_read - seen.value)
    }

    pub fn has_seen(&self, part: &str) -> bool {
        self.fields.iter().any(|fact| fact.value.0 == part)
    }
}
