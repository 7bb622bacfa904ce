//! The registers of aarch64, and how to get from a frame to its caller.
//!
//! It differs from x86-64 in four ways. A function that calls nothing leaves its return address in the link register.
//! A saved return address may be signed. Registers may be saved at either end of a large frame. And the code that
//! returns from a signal handler has no unwind data.

use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::offset_of;

use gimli::{AArch64, CfaRule, Operation, Register, RegisterRule, UnwindExpression, Vendor};

use super::row::Row;
use super::stack::Stack;
use crate::loader::Object;

const SP: Register = AArch64::SP;
const FP: Register = AArch64::X29;
const WORD: i64 = 8;
/// The instructions `mov x8, #139` and `svc #0`, which make the system call `rt_sigreturn`.
const SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];

/// What unwinding needs of a frame. Compilers address frames through no other register.
#[derive(Clone, Copy)]
pub struct Registers {
    /// One past the first byte, at least, of the instruction that is running: a return address.
    pub pc: usize,
    pub sp: usize,
    /// The frame pointer's register, whatever the frame keeps in it; 0 when unknown.
    fp: usize,
    /// The link register of a frame that a signal interrupted. In other frames a call has overwritten it, and this is 0.
    lr: usize,
}

impl Registers {
    /// The registers of the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: only copies registers. The outputs are named so that none of them can be x29. Naming the link register
        // makes the compiler save it, and so set up the frame, before this point.
        unsafe {
            asm!(
                "adr x9, . + 4", "mov x10, sp", "mov x11, x29",
                out("x9") pc, out("x10") sp, out("x11") fp, out("lr") _,
                options(preserves_flags),
            );
        }
        Self { pc, sp, fp, lr: 0 }
    }

    /// The registers that the kernel saved at `sp` before it called a signal handler.
    #[cold]
    fn before_signal(sp: usize, stack: &Stack) -> Option<Self> {
        let context = sp + size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext);
        let general = |number| stack.read(context + offset_of!(libc::mcontext_t, regs) + number * WORD as usize);
        Some(Self {
            // A signal saves the address of an instruction that has not run, and not the address after a call.
            pc: stack.read(context + offset_of!(libc::mcontext_t, pc))?.checked_add(1)?,
            sp: stack.read(context + offset_of!(libc::mcontext_t, sp)).filter(|&interrupted| interrupted > sp)?,
            fp: general(29)?,
            lr: general(30)?,
        })
    }
}

/// One row of `.eh_frame`, cut down to a word.
///
/// The low byte holds flags. Above it are three signed offsets in words. [`CFA`] and [`PC_SLOT`] count from the frame's
/// base register, and [`FP_SLOT`] counts from the saved return address, which is always near.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rule(pub u64);

/// The frame has a caller that can be found.
const STEPS: u64 = 1;
/// The base register is the frame pointer, not the stack pointer.
const BASE_IS_FP: u64 = 1 << 1;
/// The return address is still in the link register.
const PC_IN_LR: u64 = 1 << 2;
const SIGNAL: u64 = 1 << 3;
const FP_SAVED: u64 = 1 << 4;
const FP_LOST: u64 = 1 << 5;
const FIRST: u64 = 1 << 6;

/// The canonical frame address, which is the caller's stack pointer.
const CFA: Field = Field { position: 40, bits: 24 };
const PC_SLOT: Field = Field { position: 16, bits: 24 };
const FP_SLOT: Field = Field { position: 8, bits: 8 };

impl Rule {
    /// No unwind data, or none that we can follow.
    pub const UNKNOWN: Self = Self(0);
    /// The thread's first frame.
    pub const FIRST: Self = Self(FIRST);

    /// The rule for the instruction at `address`.
    pub fn find(object: &Object, address: usize) -> Option<Self> {
        if object.bytes_from(address + 1).is_some_and(|code| code.starts_with(&SIGNAL_RETURN)) {
            return Some(Self(SIGNAL));
        }
        // This vendor has `DW_CFA_AARCH64_negate_ra_state`. Its result is not needed, because `step` strips every address.
        Row::read(object, address, Vendor::AArch64, Self::of)
    }

    fn of(row: Row) -> Option<Self> {
        let (base, cfa) = match row.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (*register, *offset),
            CfaRule::Expression(expression) => register_and_offset(&row, expression)?,
        };
        let saved_at = |rule| match rule {
            RegisterRule::Offset(offset) => cfa.checked_add(offset),
            RegisterRule::Expression(expression) => {
                register_and_offset(&row, &expression).filter(|&(register, _)| register == base).map(|(_, at)| at)
            }
            _ => None,
        };
        let (pc_flag, pc) = match row.return_address() {
            Some(RegisterRule::Undefined) => return Some(Self::FIRST),
            None | Some(RegisterRule::SameValue) => (PC_IN_LR, 0),
            Some(rule) => (0, saved_at(rule)?),
        };
        let fp = match row.rules.register(FP) {
            None | Some(RegisterRule::SameValue) => 0,
            Some(rule) => {
                let slot = saved_at(rule).and_then(|fp| FP_SLOT.encode(fp.checked_sub(pc)?));
                slot.map_or(FP_LOST, |slot| FP_SAVED | slot)
            }
        };
        let base_flag = match base {
            SP => 0,
            FP => BASE_IS_FP,
            _ => return None,
        };
        Some(Self(STEPS | base_flag | CFA.encode(cfa)? | pc_flag | PC_SLOT.encode(pc)? | fp))
    }

    /// The caller's registers. Each step moves up the stack or uses up the link register, so every walk ends.
    #[inline(always)]
    pub fn step(self, frame: Registers, stack: &Stack) -> Option<Registers> {
        let has = |flag| self.0 & flag != 0;
        if !has(STEPS) {
            return if has(SIGNAL) { Registers::before_signal(frame.sp, stack) } else { None };
        }
        let base = if has(BASE_IS_FP) { frame.fp } else { frame.sp };
        let (cfa, pc_slot) = (CFA.added_to(base, self), PC_SLOT.added_to(base, self));
        let pc = without_signature(if has(PC_IN_LR) { frame.lr } else { stack.read(pc_slot)? });
        let fp = if has(FP_SAVED) {
            stack.read(FP_SLOT.added_to(pc_slot, self)).unwrap_or(0)
        } else if has(FP_LOST) {
            0
        } else {
            frame.fp
        };
        // A function that calls nothing may have no frame. And libffi saves its registers inside its caller's frame.
        let is_outward = cfa > frame.sp || (cfa == frame.sp && (has(PC_IN_LR) || fp > frame.fp));
        (is_outward && pc != 0).then_some(Registers { pc, sp: cfa, fp, lr: 0 })
    }
}

/// The place of an offset in a [`Rule`].
struct Field {
    position: u32,
    bits: u32,
}

impl Field {
    /// `None` if the offset does not fit.
    fn encode(self, bytes: i64) -> Option<u64> {
        let (words, limit) = (bytes / WORD, 1 << (self.bits - 1));
        let fits = bytes % WORD == 0 && (-limit..limit).contains(&words);
        fits.then_some((words as u64 & ((1 << self.bits) - 1)) << self.position)
    }

    #[inline(always)]
    fn added_to(self, address: usize, rule: Rule) -> usize {
        let words = (rule.0 << (64 - self.bits - self.position)) as i64 >> (64 - self.bits);
        address.wrapping_add_signed((words * WORD) as isize)
    }
}

/// Removes the pointer authentication code from a return address. An address without one stays as it is.
#[inline(always)]
fn without_signature(mut address: usize) -> usize {
    // SAFETY: this is `xpaclri`, which changes only the link register. Processors without the feature skip it.
    unsafe { asm!("hint #7", inout("lr") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

/// Reduces an expression to a register plus a number of bytes. Compilers emit expressions for frames that hold SVE
/// vectors, whose size depends on the processor.
fn register_and_offset(row: &Row, expression: &UnwindExpression<usize>) -> Option<(Register, i64)> {
    type Term = (Option<Register>, i64);
    let (mut terms, mut count): ([Term; 4], usize) = Default::default();
    let mut operations = row.operations(expression)?;
    while let Some(operation) = operations.next().ok()? {
        let (operands, result) = match (operation, &terms[..count]) {
            (Operation::RegisterOffset { register: AArch64::VG, offset: 0, .. }, _) => (0, (None, vector_words()?)),
            (Operation::RegisterOffset { register, offset, .. }, _) => (0, (Some(register), offset)),
            (Operation::UnsignedConstant { value }, _) => (0, (None, value as i64)),
            (Operation::SignedConstant { value }, _) => (0, (None, value)),
            (Operation::PlusConstant { value }, &[.., (base, a)]) => (1, (base, a.wrapping_add(value as i64))),
            (Operation::Plus, &[.., (base, a), (None, b)] | &[.., (None, a), (base, b)]) => {
                (2, (base, a.wrapping_add(b)))
            }
            (Operation::Minus, &[.., (base, a), (None, b)]) => (2, (base, a.wrapping_sub(b))),
            (Operation::Mul, &[.., (None, a), (None, b)]) => (2, (None, a.wrapping_mul(b))),
            _ => return None,
        };
        *terms.get_mut(count - operands)? = result;
        count = count - operands + 1;
    }
    let [(register, offset)] = terms[..count] else { return None };
    Some((register?, offset))
}

/// The length of an SVE vector in words. Rules are shared, so all threads are assumed to have the same length.
fn vector_words() -> Option<i64> {
    is_aarch64_feature_detected!("sve").then(|| {
        let words;
        // SAFETY: the processor has the instruction, which only writes the register.
        unsafe { asm!(".arch_extension sve", "cntd {}", out(reg) words, options(nomem, nostack, preserves_flags)) };
        words
    })
}
