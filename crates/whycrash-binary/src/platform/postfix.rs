//! The postfix language of Breakpad's `STACK` records and of the frame data in PDBs.

use crate::UnwindFrame;

/// Evaluates expressions and assignments over named values.
pub(super) struct Machine<'a> {
    frame: &'a UnwindFrame<'a>,
    variables: Vec<(&'a str, u64)>,
}

enum Item<'a> {
    Name(&'a str),
    Value(Option<u64>),
}

/// Real programs have a dozen variables. The bound keeps a damaged one from taking quadratic time.
const MOST_VARIABLES: usize = 64;

impl<'a> Machine<'a> {
    /// A machine in which a register's name stands for its value in the callee.
    pub fn new(frame: &'a UnwindFrame<'a>) -> Self {
        Self { frame, variables: Vec::new() }
    }

    pub fn assign(&mut self, name: &'a str, value: u64) {
        let room = self.variables.len() < MOST_VARIABLES;
        match self.variables.iter_mut().find(|variable| variable.0 == name) {
            Some(variable) => variable.1 = value,
            None if room => self.variables.push((name, value)),
            None => {}
        }
    }

    /// What has been assigned so far.
    pub fn assigned(&self) -> &[(&'a str, u64)] {
        &self.variables
    }

    /// Runs `tokens`, and gives the value that they leave, if it is known.
    ///
    /// An unknown value spoils only what depends on it: programs restore many registers that nobody needs.
    pub fn run(&mut self, tokens: impl Iterator<Item = &'a str>) -> Option<u64> {
        let mut stack = Vec::new();
        for token in tokens {
            let result = match token {
                "+" | "-" | "*" | "/" | "%" | "@" => {
                    let right = self.value(stack.pop()?);
                    let left = self.value(stack.pop()?);
                    left.zip(right).and_then(|(left, right)| calculate(token, left, right))
                }
                "^" => self.value(stack.pop()?).and_then(|address| self.frame.read_pointer(address)),
                "=" => {
                    let value = self.value(stack.pop()?);
                    if let (Item::Name(name), Some(value)) = (stack.pop()?, value) {
                        self.assign(name, value);
                    }
                    continue;
                }
                _ => {
                    stack.push(token.parse::<i64>().map_or(Item::Name(token), |value| Item::Value(Some(value as u64))));
                    continue;
                }
            };
            stack.push(Item::Value(result.map(|value| value & u64::MAX >> (64 - 8 * self.frame.arch.pointer_size()))));
        }
        self.value(stack.pop()?)
    }

    fn value(&self, item: Item) -> Option<u64> {
        match item {
            Item::Value(value) => value,
            Item::Name(name) => match self.variables.iter().find(|variable| variable.0 == name) {
                Some(variable) => Some(variable.1),
                None => self.frame.registers.get(self.frame.register_named(name)?),
            },
        }
    }
}

fn calculate(operator: &str, left: u64, right: u64) -> Option<u64> {
    match operator {
        "+" => Some(left.wrapping_add(right)),
        "-" => Some(left.wrapping_sub(right)),
        "*" => Some(left.wrapping_mul(right)),
        "/" => left.checked_div(right),
        "%" => left.checked_rem(right),
        _ => right.is_power_of_two().then(|| left & !(right - 1)),
    }
}
