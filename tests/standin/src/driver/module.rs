//! Loading code, as modules or as libraries, and finding what is in it.

use super::driver_api;
use crate::cubin::Image;
use crate::fault::Fault;
use crate::ffi::{Handle, Ptr};
use crate::model::memory::MemoryKind;
use crate::model::{machine, module};
use crate::profile::faults;
use crate::status::{Cuda, CudaError};

/// A variable gets zeroed memory when it is first asked for.
fn variable(address: Ptr<usize>, bytes: Ptr<usize>, module: Handle, name: Ptr<u8>) -> Cuda {
    let machine = &mut *machine();
    let module = machine.modules.get_mut(module)?;
    let name = name.text()?.to_bytes();
    let index = module.cubin.variables.iter().position(|(known, _)| known == name).ok_or(CudaError::NOT_FOUND)?;
    let size = module.cubin.variables[index].1;
    let device = machine.contexts.get(module.context)?.device;
    let start = match module.variables.get(&index) {
        Some(&start) => start,
        None => machine.memory.allocate(size, MemoryKind::Device, module.context, device)?.address,
    };
    module.variables.insert(index, start);
    address.offer(start);
    bytes.offer(size);
    Ok(())
}

fn enumerate(output: Ptr<Handle>, capacity: u32, handles: &[Handle]) -> Cuda {
    handles.iter().take(capacity as usize).enumerate().try_for_each(|(index, &handle)| output.at(index).set(handle))
}

driver_api! {
    fn cuModuleLoad 18 (module: Ptr<Handle>, path: Ptr<u8>) {
        module.set(module::load(Image::parse_file(path)?)?)
    }

    fn cuModuleLoadData 19 | cuModuleLoadFatBinary 21 (module: Ptr<Handle>, image: Ptr<u8>) {
        module.set(module::load(Image::Memory(&image).parse()?)?)
    }

    fn cuModuleLoadDataEx 20 (module: Ptr<Handle>, image: Ptr<u8>, _count: u32, _options: usize, _values: usize) {
        module.set(module::load(Image::Memory(&image).parse()?)?)
    }

    fn cuModuleUnload 22 (module: Handle) {
        module::unload(module)
    }

    fn cuModuleGetFunction 23 (function: Ptr<Handle>, module: Handle, name: Ptr<u8>) {
        let machine = machine();
        let module = machine.modules.get(module)?;
        function.set(module.functions[module::kernel_index(&module.cubin, name.text()?.to_bytes())?])
    }

    fn cuModuleGetFunctionCount 737 (count: Ptr<u32>, module: Handle) {
        count.set(machine().modules.get(module)?.functions.len() as u32)
    }

    fn cuModuleEnumerateFunctions 738 (functions: Ptr<Handle>, capacity: u32, module: Handle) {
        enumerate(functions, capacity, &machine().modules.get(module)?.functions)
    }

    fn cuModuleGetGlobal_v2 241 (address: Ptr<usize>, bytes: Ptr<usize>, module: Handle, name: Ptr<u8>) {
        variable(address, bytes, module, name)
    }

    fn cuModuleGetLoadingMode 673 (mode: Ptr<u32>) {
        mode.set(if faults().has(Fault::LazyLoading) { 2 } else { 1 })
    }

    fn cuLibraryLoadData 678 (
        library: Ptr<Handle>, image: Ptr<u8>, _jit_options: usize, _jit_values: usize, _jit_count: u32,
        _options: usize, _values: usize, _count: u32,
    ) {
        library.set(module::load_library(Image::Memory(&image).parse()?)?)
    }

    fn cuLibraryLoadFromFile 679 (
        library: Ptr<Handle>, path: Ptr<u8>, _jit_options: usize, _jit_values: usize, _jit_count: u32,
        _options: usize, _values: usize, _count: u32,
    ) {
        library.set(module::load_library(Image::parse_file(path)?)?)
    }

    fn cuLibraryUnload 680 (library: Handle) {
        module::unload_library(library)
    }

    fn cuLibraryGetKernel 681 (kernel: Ptr<Handle>, library: Handle, name: Ptr<u8>) {
        let machine = machine();
        let library = machine.libraries.get(library)?;
        kernel.set(library.kernels[module::kernel_index(&library.cubin, name.text()?.to_bytes())?])
    }

    fn cuLibraryGetKernelCount 739 (count: Ptr<u32>, library: Handle) {
        count.set(machine().libraries.get(library)?.kernels.len() as u32)
    }

    fn cuLibraryEnumerateKernels 740 (kernels: Ptr<Handle>, capacity: u32, library: Handle) {
        enumerate(kernels, capacity, &machine().libraries.get(library)?.kernels)
    }

    fn cuLibraryGetModule 682 (module: Ptr<Handle>, library: Handle) {
        module.set(module::module_of_library(library)?)
    }

    fn cuLibraryGetGlobal 684 (address: Ptr<usize>, bytes: Ptr<usize>, library: Handle, name: Ptr<u8>) {
        variable(address, bytes, module::module_of_library(library)?, name)
    }

    fn cuKernelGetFunction 683 (function: Ptr<Handle>, kernel: Handle) {
        machine().library_kernels.get(kernel)?;
        function.set(module::function_of(kernel)?)
    }

    fn cuKernelGetLibrary 754 (library: Ptr<Handle>, kernel: Handle) {
        library.set(machine().library_kernels.get(kernel)?.library)
    }
}
