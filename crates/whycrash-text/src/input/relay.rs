//! Shares the blocks of an input between two threads.
//!
//! A block stays with the thread that read it, since moving it to another core's cache can cost as much as searching
//! it. What goes from thread to thread is the state that must see the blocks in order, like the baton in a relay.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{mem, panic, thread};

use super::blocks::Blocks;

/// A thread goes on while so many of its blocks wait for their turn, so that a busy core does not hold up the other.
const MOST_WAITING: usize = 3;

/// The blocks that no thread has, and where the state will be after those before them.
struct Remaining<Input, State> {
    blocks: Blocks<Input>,
    turn: Receiver<State>,
}

/// A block that waits for the state.
struct Leg<State, Prepared> {
    block: Vec<u8>,
    prepared: Prepared,
    turn: Receiver<State>,
    hand_over: SyncSender<State>,
}

/// Calls `prepare` for each of the remaining blocks, in parallel, and then `take`, in their order.
pub(super) fn for_each_block<State: Send, Prepared>(
    blocks: Blocks<impl Read + Send>,
    state: State,
    prepare: impl Fn(&[u8]) -> Prepared + Sync,
    take: impl Fn(&mut State, &[u8], &Prepared) + Sync,
) -> io::Result<State> {
    let (start, turn) = mpsc::sync_channel(1);
    let _ = start.send(state);
    let remaining = Mutex::new(Remaining { blocks, turn });
    let share = || run(&remaining, &prepare, &take);
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, share)?;
        share().and(other.join().unwrap_or_else(|reason| panic::resume_unwind(reason)))
    })?;
    Ok(remaining.into_inner().expect("no thread has panicked").turn.recv().expect("the state was handed over"))
}

/// One thread's share. It ends early if the other fails, and leaves it to that one to say why.
fn run<State, Prepared>(
    remaining: &Mutex<Remaining<impl Read, State>>,
    prepare: impl Fn(&[u8]) -> Prepared,
    take: impl Fn(&mut State, &[u8], &Prepared),
) -> io::Result<()> {
    let (mut waiting, mut spare) = (VecDeque::<Leg<State, Prepared>>::new(), Vec::new());
    loop {
        let next = remaining.lock().ok().filter(|remaining| !remaining.blocks.has_ended);
        let has_ended = next.is_none();
        if let Some(mut remaining) = next {
            let mut block = spare.pop().unwrap_or_default();
            remaining.blocks.read_next(&mut block)?;
            let (hand_over, next_turn) = mpsc::sync_channel(1);
            let turn = mem::replace(&mut remaining.turn, next_turn);
            drop(remaining);
            waiting.push_back(Leg { prepared: prepare(&block), block, turn, hand_over });
        }
        while let Some(leg) = waiting.front() {
            let mut state = match leg.turn.try_recv() {
                Ok(state) => state,
                Err(_) if !has_ended && waiting.len() <= MOST_WAITING => break,
                Err(_) => {
                    let Ok(state) = leg.turn.recv() else { return Ok(()) };
                    state
                }
            };
            take(&mut state, &leg.block, &leg.prepared);
            let _ = leg.hand_over.send(state);
            spare.extend(waiting.pop_front().map(|leg| leg.block));
        }
        if has_ended {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::blocks::BLOCK;
    use super::*;

    fn numbered_lines() -> String {
        (0..40).map(|number| format!("{number}{}\n", "~".repeat(BLOCK / 3))).collect()
    }

    #[test]
    fn takes_every_block_in_order_however_long_each_is_prepared() {
        let text = numbered_lines();
        let prepare = |block: &[u8]| {
            thread::sleep(std::time::Duration::from_millis(if block.starts_with(b"1") { 20 } else { 0 }));
            block.to_vec()
        };
        let take = |all: &mut Vec<u8>, block: &[u8], copy: &Vec<u8>| {
            assert!(block == copy);
            all.extend(block);
        };
        let all = for_each_block(Blocks::new(text.as_bytes()), Vec::new(), prepare, take).unwrap();
        assert!(all == format!("{text}\n").as_bytes());
    }

    #[test]
    fn gives_the_error_of_an_input_that_fails_midway() {
        struct Failing;
        impl Read for Failing {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::Error::other("bad sector"))
            }
        }
        let text = numbered_lines();
        let outcome = for_each_block(Blocks::new(text.as_bytes().chain(Failing)), (), |_| (), |_, _, _| ());
        assert_eq!(outcome.unwrap_err().to_string(), "bad sector");
    }

    #[test]
    #[should_panic(expected = "a fault in a reader")]
    fn passes_on_a_panic_and_does_not_hang() {
        let take = |count: &mut u32, _: &[u8], _: &()| {
            *count += 1;
            assert!(*count < 4, "a fault in a reader");
        };
        let _ = for_each_block(Blocks::new(numbered_lines().as_bytes()), 0, |_| (), take);
    }
}
