//! Shares the blocks of an input between two threads.
//!
//! A block stays with the thread that read it, since moving it to another core's cache can cost as much as searching
//! it. What goes from thread to thread is the state that must see the blocks in order, like the baton in a relay.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{mem, panic, thread};

/// A thread goes on while so many of its blocks wait for their turn, so that a busy core does not hold up the other.
const MOST_WAITING: usize = 3;

/// The source of the blocks that no thread has, and where the state will be after those before them.
struct Remaining<Next, State> {
    next: Option<Next>,
    arrival: Receiver<State>,
}

/// Where the state arrives for a block, and where it goes then.
struct Turn<State> {
    arrival: Receiver<State>,
    onward: SyncSender<State>,
}

/// Calls `prepare` for each block, in parallel, and then `take`, in their order. `next` may reuse the block that it gets.
pub(super) fn for_each_block<Block: AsRef<[u8]>, State: Send, Prepared>(
    next: impl FnMut(Option<Block>) -> io::Result<Option<Block>> + Send,
    state: State,
    prepare: impl Fn(&[u8]) -> Prepared + Sync,
    take: impl Fn(&mut State, &[u8], &Prepared) + Sync,
) -> io::Result<State> {
    let (start, arrival) = mpsc::sync_channel(1);
    let _ = start.send(state);
    let remaining = Mutex::new(Remaining { next: Some(next), arrival });
    let share = || run(&remaining, &prepare, &take);
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, share)?;
        share().and(other.join().unwrap_or_else(|reason| panic::resume_unwind(reason)))
    })?;
    Ok(remaining.into_inner().expect("no thread has panicked").arrival.recv().expect("the state was handed over"))
}

impl<Next, State> Remaining<Next, State> {
    /// After the end or an error there is no further block.
    fn take<Block>(&mut self, spare: Option<Block>) -> io::Result<Option<(Block, Turn<State>)>>
    where
        Next: FnMut(Option<Block>) -> io::Result<Option<Block>>,
    {
        let Some(mut next) = self.next.take() else { return Ok(None) };
        let Some(block) = next(spare)? else { return Ok(None) };
        self.next = Some(next);
        let (onward, arrival) = mpsc::sync_channel(1);
        Ok(Some((block, Turn { arrival: mem::replace(&mut self.arrival, arrival), onward })))
    }
}

/// One thread's share. It ends early if the other fails, and leaves it to that one to say why.
fn run<Block: AsRef<[u8]>, State, Prepared>(
    remaining: &Mutex<Remaining<impl FnMut(Option<Block>) -> io::Result<Option<Block>>, State>>,
    prepare: impl Fn(&[u8]) -> Prepared,
    take: impl Fn(&mut State, &[u8], &Prepared),
) -> io::Result<()> {
    let (mut waiting, mut spare) = (VecDeque::new(), Vec::new());
    loop {
        let next = remaining.lock().map_or(Ok(None), |mut remaining| remaining.take(spare.pop()))?;
        let has_ended = next.is_none();
        waiting.extend(next.map(|(block, turn)| (prepare(block.as_ref()), block, turn)));
        while let Some((prepared, block, turn)) = waiting.front() {
            let mut state = match turn.arrival.try_recv() {
                Ok(state) => state,
                Err(_) if !has_ended && waiting.len() <= MOST_WAITING => break,
                Err(_) => {
                    let Ok(state) = turn.arrival.recv() else { return Ok(()) };
                    state
                }
            };
            take(&mut state, block.as_ref(), prepared);
            let _ = turn.onward.send(state);
            spare.extend(waiting.pop_front().map(|(_, block, _)| block));
        }
        if has_ended {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Blocks of one byte, which count up to `end`.
    fn counting(
        end: impl Fn() -> io::Result<Option<[u8; 1]>>,
    ) -> impl FnMut(Option<[u8; 1]>) -> io::Result<Option<[u8; 1]>> {
        let mut numbers = 0..40;
        move |_| numbers.next().map_or_else(&end, |number| Ok(Some([number])))
    }

    #[test]
    fn takes_every_block_in_order_however_long_each_is_prepared() {
        let prepare = |block: &[u8]| {
            thread::sleep(std::time::Duration::from_millis(if block[0] % 9 == 1 { 20 } else { 0 }));
            block[0]
        };
        let take = |all: &mut Vec<_>, block: &[u8], prepared: &u8| all.push((block[0], *prepared));
        let all = for_each_block(counting(|| Ok(None)), Vec::new(), prepare, take).unwrap();
        assert_eq!(all, (0..40).zip(0..40).collect::<Vec<_>>());
    }

    #[test]
    fn gives_the_error_of_an_input_that_fails_midway() {
        let outcome = for_each_block(counting(|| Err(io::Error::other("bad sector"))), (), |_| (), |_, _, _| ());
        assert_eq!(outcome.unwrap_err().to_string(), "bad sector");
    }

    #[test]
    #[should_panic(expected = "a fault in a reader")]
    fn passes_on_a_panic_and_does_not_hang() {
        let take = |_: &mut (), block: &[u8], _: &()| assert!(block[0] != 4, "a fault in a reader");
        let _ = for_each_block(counting(|| Ok(None)), (), |_| (), take);
    }
}
