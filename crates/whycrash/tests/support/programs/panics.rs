//! Crashes in the way that its first argument names. The function of that name is on the crashed stack.

use std::hint::black_box;

#[inline(never)]
fn index_past_end() {
    black_box(vec![1, 2, 3][black_box(7)]);
}

#[inline(never)]
fn unwrap_none() {
    black_box(black_box(None::<u8>).unwrap());
}

#[inline(never)]
fn null_read() {
    black_box(unsafe { black_box(std::ptr::null::<u64>().wrapping_add(1)).read_volatile() });
}

#[inline(never)]
fn recursion() {
    if black_box(true) {
        recursion();
    }
    black_box(());
}

#[inline(never)]
fn allocation_fails() {
    black_box(Vec::<u8>::with_capacity(black_box(1 << 60)));
}

#[inline(never)]
fn plain_abort() {
    if black_box(true) {
        std::process::abort();
    }
}

fn main() {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "index_past_end" => index_past_end(),
        "unwrap_none" => unwrap_none(),
        "null_read" => null_read(),
        "recursion" => recursion(),
        "allocation_fails" => allocation_fails(),
        "plain_abort" => plain_abort(),
        _ => {}
    }
    std::process::exit(2);
}
