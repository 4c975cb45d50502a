//! The JVM's threads: their names, and what a compiler thread is compiling.

use rustc_hash::FxHashMap;

use super::methods::Method;
use super::objects::Objects;
use crate::ThreadState;
use crate::runtimes::pointer::Pointer;

const MOST_THREADS: usize = 1 << 17;
/// The words above a thread's stack pointer among which its `Thread` is looked for.
const SEARCHED_WORDS: i64 = 512;

/// The address of each `JavaThread`, by the system's id for it.
pub(super) fn by_id(vm: Pointer) -> FxHashMap<u64, u64> {
    let first = vm.global("Threads._thread_list").and_then(Pointer::follow);
    let linked = std::iter::successors(first, |thread| thread.pointer("JavaThread._next"));
    let threads = linked.chain(listed(vm).into_iter().flatten()).take(MOST_THREADS);
    threads.filter_map(|thread| Some((id(thread)?, thread.address))).collect()
}

/// After JDK 11 the threads are in an array.
fn listed(vm: Pointer<'_>) -> Option<impl Iterator<Item = Pointer<'_>>> {
    let list = vm.global("ThreadsSMRSupport._java_thread_list")?.follow()?;
    let (threads, count) = (list.pointer("ThreadsList._threads")?, list.integer("ThreadsList._length")?);
    Some((0..count).map_while(move |index| threads.slot(index as i64).follow()))
}

/// The field is `Thread`'s, though most releases describe it as `JavaThread`'s.
fn id(thread: Pointer) -> Option<u64> {
    thread.pointer("JavaThread._osthread")?.field("OSThread._thread_id")?.unsigned(4)
}

/// The whole name. The system keeps only 15 bytes of it, and a core none.
pub(super) fn java_name(thread: Pointer, objects: &Objects) -> Option<String> {
    let reference = thread.pointer("JavaThread._threadObj")?;
    let is_handle = thread.layouts.field("OopHandle._obj").is_some();
    objects.text_field(if is_handle { objects.root(reference)? } else { reference }, "java.lang.Thread", "name")
}

/// The name of a collector's or other internal thread. No table lists those, but each has its `Thread` on its stack.
pub(super) fn internal_name(vm: Pointer, state: &ThreadState) -> Option<String> {
    let is_own = |thread: &Pointer| state.id.is_some() && id(*thread) == state.id;
    let stack = vm.at(state.registers.get(vm.process.arch()?.stack_pointer())?);
    // A thread that is reporting an error is far down its stack.
    let reporter = vm.global("VMError._thread").and_then(Pointer::follow);
    let on_stack = (0..SEARCHED_WORDS).filter_map(|index| stack.slot(index).follow());
    let is_data = |thread: &Pointer| vm.process.module_at(thread.address).is_none();
    let thread = reporter.into_iter().chain(on_stack).filter(is_data).find(is_own)?;
    // A few of them are no `NamedThread`s.
    let is_name = |name: &String| name.len() > 2 && name.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    thread.pointer("NamedThread._name")?.c_string(64).filter(is_name)
}

pub(super) fn method_being_compiled(thread: Pointer) -> Option<String> {
    // A compilation's environment is on its thread's stack. In another kind of thread, the field is past the end.
    let top = thread.pointer("JavaThread._stack_base")?.address;
    let stack = top.checked_sub(thread.integer("JavaThread._stack_size")?)?..top;
    let environment =
        thread.pointer("CompilerThread._env").filter(|environment| stack.contains(&environment.address))?;
    Some(Method::read(environment.pointer("ciEnv._task")?.pointer("CompileTask._method")?)?.name)
}
