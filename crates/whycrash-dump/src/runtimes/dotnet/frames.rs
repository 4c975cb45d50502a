//! Names and leaves the frames of managed code, whether the JIT or the publisher compiled it.

use std::sync::atomic::Ordering;

use whycrash_isa::Arch;
use whycrash_model::{Address, Frame, FrameKind};

use super::types::{self, MethodName};
use super::unwind_info::{self, Shape};
use super::{Dotnet, exception, generated_code, handler, images};
use crate::runtimes::{RuntimeStep, ThreadWalker};
use crate::{Cursor, Process, ThreadState};

const MOST_HANDLER_FRAMES: usize = 64;

/// What is known of one place in managed code.
#[derive(Clone, Default)]
pub(super) struct Site {
    pub frame: Frame,
    /// The start of the function, and its `UNWIND_INFO`.
    function: Option<(u64, Vec<u8>)>,
    /// The start of the method.
    start: Option<u64>,
}

impl Site {
    /// `pc` is what a frame shows, and `inside` an address in the instruction that is under way.
    pub fn find(dotnet: &Dotnet, process: &Process, pc: u64, inside: u64) -> Option<Self> {
        let assembly = images::name_at(process, inside);
        let found = match assembly {
            Some(_) => Self::precompiled(dotnet, process, inside),
            None if process.module_at(inside).is_some() || !process.is_executable(inside) => return None,
            None => Self::generated(dotnet, process, inside),
        };
        let mut site = found.unwrap_or_default();
        if site.frame.function.is_none()
            && let Some(listed) = dotnet.listed(process, pc, inside)
        {
            site.start = site.start.or(listed.is_whole.then_some(listed.range.start));
            site.name(MethodName { name: Some(listed.name), assembly: listed.assembly, is_stub: listed.is_stub });
        }
        if assembly.is_some() {
            (site.frame.module, site.frame.kind) = (assembly, FrameKind::Managed);
        }
        site.frame.function_offset = site.start.and_then(|start| pc.checked_sub(start)).map(Address);
        (site.frame.kind != FrameKind::Native).then_some(site)
    }

    fn precompiled(dotnet: &Dotnet, process: &Process, address: u64) -> Option<Self> {
        let (assembly, offset) = dotnet.images.around(process, address)?;
        let base = address.checked_sub(offset.into())?;
        let function = assembly.function_at(offset, is_x86_64(process))?;
        // The table of functions shares its pages with data that is written to, so even the kernel dumps it.
        let (place, record) = function.record;
        if !record.starts_with(&process.dumped().bytes(base.wrapping_add(place.into()), record.len())) {
            dotnet.images.reject(process, address);
            return None;
        }
        let name = function.method.and_then(|(row, _)| assembly.metadata()?.method_name(row));
        let unwind_info = function.unwind_info.map(|bytes| bytes[..bytes.len().min(unwind_info::LONGEST)].to_vec());
        Some(Self {
            frame: Frame { function: name, ..Frame::default() },
            function: unwind_info.map(|bytes| (base + u64::from(function.start), bytes)),
            start: function.method.map(|(_, start)| base.wrapping_add(start.into())),
        })
    }

    fn generated(dotnet: &Dotnet, process: &Process, address: u64) -> Option<Self> {
        let method = generated_code::method_at(dotnet.at(process, address), is_x86_64(process))?;
        let function = method.function.map(|(start, info)| (start, process.bytes(info.address, unwind_info::LONGEST)));
        let name = method.description.and_then(|description| types::method_name(description, &dotnet.images));
        let mut site = Self { function, start: Some(method.start), ..Self::default() };
        site.name(name.unwrap_or_default());
        Some(site)
    }

    fn name(&mut self, method: MethodName) {
        self.frame.function = method.name;
        self.frame.module = self.frame.module.take().or(method.assembly);
        self.frame.kind = if method.is_stub { FrameKind::Stub } else { FrameKind::Compiled };
    }

    /// Without a shape, the chain of frame pointers does nearly as well: only the smallest methods stay out of it.
    fn caller(&self, process: &Process, frame: &Cursor) -> Option<Cursor> {
        let (start, info) = self.function.as_ref()?;
        let (return_address, rbp) = match unwind_info::shape(info, frame.pc().checked_sub(*start)?)? {
            Shape::Linked => (frame.fp()?.checked_add(8)?, frame.fp()),
            Shape::Fixed { return_address, rbp } => {
                (frame.sp().checked_add(return_address)?, rbp.and_then(|distance| frame.sp().checked_add(distance)))
            }
        };
        let rbp = rbp.map_or(frame.fp(), |place| process.pointer(place));
        Some(frame.caller(process.pointer(return_address)?, return_address.checked_add(8)?, rbp))
    }
}

fn is_x86_64(process: &Process) -> bool {
    process.arch() == Some(Arch::X86_64)
}

pub(super) struct Walker<'a> {
    dotnet: &'a Dotnet,
    process: &'a Process,
    /// How many more frames may be those of a signal handler.
    handler_frames: usize,
}

impl<'a> Walker<'a> {
    pub fn new(dotnet: &'a Dotnet, process: &'a Process, thread: &ThreadState) -> Self {
        Self { dotnet, process, handler_frames: if thread.crashed { MOST_HANDLER_FRAMES } else { 0 } }
    }
}

impl ThreadWalker for Walker<'_> {
    fn step(&mut self, frame: &Cursor) -> Option<RuntimeStep> {
        self.handler_frames = self.handler_frames.saturating_sub(1);
        if self.dotnet.library.contains(frame.pc()) {
            let runtime = (self.handler_frames > 0).then(|| self.dotnet.at(self.process, 0))?;
            let trampoline = handler::trampoline(runtime, frame);
            if trampoline.is_none() {
                _ = self.dotnet.lost_fault.set(handler::copied_registers(runtime, frame)?);
            }
            return Some(RuntimeStep { frames: Vec::new(), caller: Some(trampoline?) });
        }
        let site = self.dotnet.site(self.process, frame.pc(), frame.lookup_pc())?;
        // A `catch` block runs on top of the signal's handler. Once it does, that fault has been dealt with.
        if self.handler_frames > 0 && !exception::is_dispatcher(&site.frame) {
            self.dotnet.program_sp.store(frame.sp(), Ordering::Relaxed);
            self.handler_frames = 0;
        }
        Some(RuntimeStep { caller: site.caller(self.process, frame), frames: vec![site.frame] })
    }
}
