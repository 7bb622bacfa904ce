//! Native frames, unwound without frame pointers by one cached rule per return address.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod row;
mod site;
mod stack;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::{Registers, Rule};
use site::Site;
use stack::Stack;
#[cfg(target_arch = "x86_64")]
pub use x86_64::{Registers, Rule};

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("pping-cupti supports only x86-64 and aarch64");

use crate::loader::Stamps;
use crate::{Frame, Sink};

pub struct Native {
    /// `None` if the sink has no room for the image.
    pub frame: Option<Frame>,
    pub in_interpreter: bool,
    /// The frame's data lies below this stack address. For the last frame found, it is where the frame starts.
    pub end: usize,
}

pub struct Unwinder<'a> {
    registers: Option<Registers>,
    stack: Stack,
    rule: Rule,
    stamps: &'a mut Stamps,
    sink: &'a dyn Sink,
}

impl<'a> Unwinder<'a> {
    /// Starts at the caller of the live frame that `registers` describe.
    #[inline]
    pub fn new(registers: Registers, stamps: &'a mut Stamps, sink: &'a dyn Sink) -> Self {
        let stack = Stack::above(registers.sp);
        let (registers, stack) = (stack.and(Some(registers)), stack.unwrap_or(Stack::EMPTY));
        let mut unwinder = Self { registers, stack, rule: Rule::UNKNOWN, stamps, sink };
        unwinder.next();
        unwinder
    }

    pub fn stack(&self) -> Stack {
        self.stack
    }

    pub fn reached_first_frame(&self) -> bool {
        self.rule == Rule::FIRST
    }
}

impl Iterator for Unwinder<'_> {
    type Item = Native;

    #[inline(always)]
    fn next(&mut self) -> Option<Native> {
        let registers = self.registers?;
        let Site { rule, frame, in_interpreter } = Site::at(registers.pc, self.stamps, self.sink);
        self.rule = rule;
        self.registers = rule.step(registers, &self.stack);
        Some(Native { frame, in_interpreter, end: self.registers.unwrap_or(registers).sp })
    }
}
