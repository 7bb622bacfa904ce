//! The registers of x86-64, and how to get from a frame to its caller.

use gimli::{CfaRule, Operation, Register, RegisterRule, UnwindExpression, Vendor};

use super::row::Row;
use super::stack::Stack;
use crate::loader::Object;

const SP: Register = gimli::X86_64::RSP;
const FP: Register = gimli::X86_64::RBP;

/// What unwinding needs of a frame. Compilers address frames through no other register.
#[derive(Clone, Copy)]
pub struct Registers {
    /// One past the first byte, at least, of the instruction that is running: a return address.
    pub pc: usize,
    pub sp: usize,
    /// The frame pointer's register, whatever the frame keeps in it; 0 when unknown.
    fp: usize,
}

impl Registers {
    /// The registers of the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: only copies registers. The outputs are named so that none of them can be rbp. Without `nostack` the
        // compiler has set up the frame before this point.
        unsafe {
            std::arch::asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") fp,
                options(preserves_flags),
            );
        }
        Self { pc, sp, fp }
    }
}

/// One row of `.eh_frame`, cut down to a word.
///
/// Bits 32 to 63 hold the offset of the canonical frame address (CFA), bits 20 to 31 that of the return address and
/// bits 8 to 19 that of the saved frame pointer, the last two in words. The low byte holds flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rule(pub u64);

/// The frame has a caller that can be found.
const STEPS: u64 = 1;
/// The CFA is an offset from the frame pointer, not from the stack pointer.
const CFA_FROM_FP: u64 = 1 << 1;
/// The CFA is stored at that place, as in frames that realign the stack.
const CFA_STORED: u64 = 1 << 2;
/// A signal frame: the saved registers lie at offsets from the stack pointer, not from the CFA.
const SIGNAL: u64 = 1 << 3;
const FP_SAVED: u64 = 1 << 4;
/// The frame pointer is saved at an offset from itself.
const FP_FROM_FP: u64 = 1 << 5;
const FP_LOST: u64 = 1 << 6;
const FIRST: u64 = 1 << 7;

const WORD: i64 = 8;
const SLOT_BITS: u32 = 12;
const PC_SLOT: u32 = 20;
const FP_SLOT: u32 = 8;

impl Rule {
    /// No unwind data, or none that we can follow.
    pub const UNKNOWN: Self = Self(0);
    /// The thread's first frame.
    pub const FIRST: Self = Self(FIRST);

    /// The rule for the instruction at `address`.
    pub fn find(object: &Object, address: usize) -> Option<Self> {
        Row::read(object, address, Vendor::Default, Self::of)
    }

    fn of(row: Row) -> Option<Self> {
        // The only expressions that compilers and glibc emit at calls: a register plus an offset, perhaps dereferenced.
        let simple = |expression: &UnwindExpression<usize>| {
            let mut operations = row.operations(expression)?;
            let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else { return None };
            match (operations.next().ok()?, operations.next().ok()?) {
                (None, _) => Some((register, offset, false)),
                (Some(Operation::Deref { size: 8, space: false, .. }), None) => Some((register, offset, true)),
                _ => None,
            }
        };
        let signal = row.function.is_signal_trampoline();
        let pc = match row.return_address() {
            None | Some(RegisterRule::Undefined) => return Some(Self::FIRST),
            Some(RegisterRule::Offset(offset)) if !signal => slot(offset, PC_SLOT)?,
            Some(RegisterRule::Expression(expression)) if signal => match simple(&expression)? {
                (SP, offset, false) => SIGNAL | slot(offset, PC_SLOT)?,
                _ => return None,
            },
            _ => return None,
        };
        let fp = match row.rules.register(FP) {
            None | Some(RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(offset)) if !signal => slot(offset, FP_SLOT).map(|slot| FP_SAVED | slot),
            Some(RegisterRule::Expression(expression)) => match simple(&expression) {
                Some((SP, offset, false)) if signal => slot(offset, FP_SLOT).map(|slot| FP_SAVED | slot),
                Some((FP, offset, false)) => slot(offset, FP_SLOT).map(|slot| FP_SAVED | FP_FROM_FP | slot),
                _ => None,
            },
            _ => None,
        };
        let (register, offset, stored) = match row.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (*register, *offset, false),
            CfaRule::Expression(expression) => simple(expression)?,
        };
        let base = match register {
            SP => 0,
            FP => CFA_FROM_FP,
            _ => return None,
        };
        let cfa = u64::from(i32::try_from(offset).ok()? as u32) << 32 | base | if stored { CFA_STORED } else { 0 };
        Some(Self(STEPS | cfa | pc | fp.unwrap_or(FP_LOST)))
    }

    /// The caller's registers. Its stack pointer is always higher, so every walk ends.
    #[inline(always)]
    pub fn step(self, frame: Registers, stack: &Stack) -> Option<Registers> {
        let has = |flag| self.0 & flag != 0;
        let read_slot = |base: usize, position: u32| {
            let words = (self.0 << (64 - SLOT_BITS - position)) as i64 >> (64 - SLOT_BITS);
            stack.read(base.wrapping_add_signed((words * WORD) as isize))
        };
        let mut cfa = if has(CFA_FROM_FP) { frame.fp } else { frame.sp }.wrapping_add_signed(self.0 as isize >> 32);
        let (mut fp_base, pc);
        // Each frame waits for the one before, so the usual frame gets a short path of its own.
        if self.0 & (STEPS | CFA_STORED | SIGNAL | FP_FROM_FP) == STEPS {
            (fp_base, pc) = (cfa, read_slot(cfa, PC_SLOT)?);
        } else {
            std::hint::cold_path();
            if !has(STEPS) {
                return None;
            }
            if has(CFA_STORED) {
                cfa = stack.read(cfa)?;
            }
            fp_base = if has(SIGNAL) { frame.sp } else { cfa };
            // A signal saves the address of an instruction that has not run, and not the address after a call.
            pc = read_slot(fp_base, PC_SLOT)?.wrapping_add(has(SIGNAL).into());
            if has(FP_FROM_FP) {
                fp_base = frame.fp;
            }
        }
        let fp = if has(FP_SAVED) {
            read_slot(fp_base, FP_SLOT).unwrap_or(0)
        } else if has(FP_LOST) {
            0
        } else {
            frame.fp
        };
        (cfa > frame.sp && pc != 0).then_some(Registers { pc, sp: cfa, fp })
    }
}

/// A byte offset as a field of a rule, if it fits.
fn slot(offset: i64, position: u32) -> Option<u64> {
    let (words, limit) = (offset / WORD, 1 << (SLOT_BITS - 1));
    let fits = offset % WORD == 0 && (-limit..limit).contains(&words);
    fits.then_some((words as u64 & ((1 << SLOT_BITS) - 1)) << position)
}
