//! What every machine of a target runs: four lanes, with no fused multiply-add.

use super::Simd;

cfg_select! {
    target_feature = "simd128" => {
        pub(crate) type Portable = pulp::wasm::Simd128;
        // SAFETY: the whole module is compiled with these instructions.
        pub(crate) const PORTABLE: Portable = unsafe { Portable::new_unchecked() };
        const NAME: &str = "simd128";
    }
    _ => {
        /// Plain Rust on arrays, which compilers turn into the target's baseline vectors.
        pub(crate) type Portable = pulp::Scalar128b;
        pub(crate) const PORTABLE: Portable = pulp::Scalar128b;
        const NAME: &str = "scalar";
    }
}

impl Simd for Portable {
    const NAME: &'static str = NAME;
    const FUSED: bool = false;
    /// WebAssembly has any number, but the processor below it may have no more.
    const REGISTERS: usize = 16;
    const TUNED: bool = cfg!(not(any(target_arch = "x86_64", target_arch = "aarch64")));

    /// Like the others, this keeps a kernel out of its caller, whose registers it would share.
    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        kernel(self)
    }
}
