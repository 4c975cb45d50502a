//! Threads and their stacks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, AddressRange};

/// A thread of the crashed process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    /// The operating system's id for it.
    pub id: Option<u64>,
    /// Its name.
    pub name: Option<String>,
    /// Whether the fault happened on it.
    pub crashed: bool,
    /// Its frames, innermost first. On the crashed thread they start at the original fault.
    pub frames: Vec<Frame>,
    /// The frames of signal handlers that ran after the fault, innermost first.
    pub handler_frames: Vec<Frame>,
    /// The extent of its stack.
    pub stack: Option<AddressRange>,
}

/// One call on a stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frame {
    /// The current instruction in the innermost frame, and the return address in the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pc: Option<Address>,
    /// The module's file name, without its folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The pc's distance from the module's load base.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module_offset: Option<Address>,
    /// The demangled name of the function or method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The pc's distance from the function's start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_offset: Option<Address>,
    /// The source file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line in that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Whether the call was inlined into the next frame.
    pub inlined: bool,
    /// How the frame was found.
    pub trust: Trust,
    /// What kind of code it runs.
    pub kind: FrameKind,
    /// Set on the first frame of a cycle that recursion repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
}

/// How a frame was found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trust {
    /// From the thread's registers.
    Context,
    /// From the registers that the kernel saved for a signal.
    SignalFrame,
    /// From unwind tables.
    Cfi,
    /// From a managed runtime's own structures.
    Runtime,
    /// From the link register, or the top of the stack after a call to a bad address.
    ReturnAddress,
    /// From the chain of frame pointers.
    FramePointer,
    /// By searching the stack. It may be left over from an earlier call.
    Scan,
    /// Another tool printed it.
    #[default]
    Reported,
}

/// What kind of code a frame runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FrameKind {
    /// Code that was compiled ahead of time.
    #[default]
    Native,
    /// A method that an interpreter runs.
    Interpreted,
    /// A method that a JIT compiled.
    Compiled,
    /// A managed method, interpreted or compiled.
    Managed,
    /// Glue that a runtime generated.
    Stub,
    /// The return path of a signal handler. The next frame is the one that was interrupted.
    SignalTrampoline,
}

/// A cycle of frames that is listed once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repeat {
    /// The frames in the cycle, this one included.
    pub frames: usize,
    /// How often the cycle is on the stack.
    pub times: u64,
}

impl Thread {
    /// Moves the frames above the outermost signal trampoline, and the trampoline itself, to `handler_frames`.
    pub fn set_handlers_aside(&mut self) {
        let outermost = self.frames.iter().rposition(|frame| frame.kind == FrameKind::SignalTrampoline);
        if let Some(trampoline) = outermost {
            self.handler_frames.extend(self.frames.drain(..=trampoline));
        }
    }
}

impl Frame {
    /// Whether it runs a method of a managed language.
    pub fn is_managed(&self) -> bool {
        matches!(self.kind, FrameKind::Interpreted | FrameKind::Compiled | FrameKind::Managed)
    }

    fn is_same_call(&self, other: &Self) -> bool {
        (self.pc, &self.function, self.line) == (other.pc, &other.function, other.line)
            && (self.pc.is_some() || self.function.is_some())
            && self.repeat.is_none()
            && other.repeat.is_none()
    }
}

const LONGEST_CYCLE: usize = 64;
const FEWEST_REPEATS: usize = 4;

/// Lists each cycle of recursion once, with its count on its first frame.
pub fn fold_recursion(frames: Vec<Frame>) -> Vec<Frame> {
    let mut folded = Vec::new();
    let mut rest = frames.into_iter();
    while rest.len() > 0 {
        let Some(cycle) = leading_cycle(rest.as_slice()) else {
            folded.extend(rest.next());
            continue;
        };
        let first = folded.len();
        folded.extend(rest.by_ref().take(cycle.frames));
        folded[first].repeat = Some(cycle);
        rest.nth(cycle.frames * (cycle.times as usize - 1) - 1);
    }
    folded
}

fn leading_cycle(frames: &[Frame]) -> Option<Repeat> {
    (1..=LONGEST_CYCLE.min(frames.len() / FEWEST_REPEATS)).find_map(|length| {
        let matching = frames.iter().zip(&frames[length..]).take_while(|(one, next)| one.is_same_call(next)).count();
        let times = matching / length + 1;
        (times >= FEWEST_REPEATS).then_some(Repeat { frames: length, times: times as u64 })
    })
}
