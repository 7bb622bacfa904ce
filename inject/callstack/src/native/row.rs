//! Finds the row of `.eh_frame` that describes a frame at one instruction.

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, NativeEndian, OperationIter, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow, Vendor,
};

use crate::loader::Object;

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// A seen stack can bring new return addresses inside the interpreter, so finding a row must not allocate.
pub struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

pub struct Row<'a> {
    pub rules: &'a UnwindTableRow<usize, OnStack>,
    pub function: &'a FrameDescriptionEntry<Bytes<'a>>,
    section: &'a EhFrame<Bytes<'a>>,
}

impl<'a> Row<'a> {
    /// What `read` makes of the row for the instruction at `address`. `vendor` names the processor's own operations.
    pub fn read<T>(object: &Object, address: usize, vendor: Vendor, read: impl FnOnce(Row) -> Option<T>) -> Option<T> {
        let index = object.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, size_of::<usize>() as u8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(start);
        let mut section = EhFrame::new(object.bytes_from(start as usize)?, NativeEndian);
        section.set_vendor(vendor);
        let address = address as u64;
        let function = index.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let rules = function.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
        read(Row { rules, function: &function, section: &section })
    }

    pub fn return_address(&self) -> Option<RegisterRule<usize>> {
        self.rules.register(self.function.cie().return_address_register())
    }

    pub fn operations(&self, expression: &UnwindExpression<usize>) -> Option<OperationIter<Bytes<'a>>> {
        Some(expression.get(self.section).ok()?.operations(self.function.cie().encoding()))
    }
}
