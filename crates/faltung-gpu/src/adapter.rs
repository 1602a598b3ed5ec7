//! Listing the graphics adapters, and choosing one.

use std::collections::HashSet;

use faltung_core::{Result, bail, ensure, warn};
use wgpu::{AdapterInfo, DeviceType};

/// The adapter of `gpu:{index}`. It warns if that is a software driver that nobody asked for.
pub(crate) fn choose(index: usize) -> Result<wgpu::Adapter> {
    let adapters = list()?;
    let Some(adapter) = adapters.get(index) else {
        let describe = |(index, adapter): (usize, &wgpu::Adapter)| {
            format!("gpu:{index} is {}", adapter.get_info().name)
        };
        let known = Vec::from_iter(adapters.iter().enumerate().map(describe)).join(", ");
        bail!(Device, "there is no gpu:{index}; {known}")
    };
    let AdapterInfo { name, device_type, .. } = adapter.get_info();
    if device_type == DeviceType::Cpu && wanted_name().is_empty() {
        warn(format!(
            "the GPU is {name}, a software driver that is far slower than the device \"cpu\"; \
             install a driver for your GPU, or set WGPU_ADAPTER_NAME to this one's name"
        ));
    }
    Ok(adapter.clone())
}

fn wanted_name() -> String {
    std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default()
}

/// The adapters of `gpu:0`, `gpu:1` and so on. There is at least one.
pub(crate) fn list() -> Result<Vec<wgpu::Adapter>> {
    // Validation layers would make debug builds many times slower.
    let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
    options.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(options.with_env());
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    ensure!(
        !adapters.is_empty(),
        Device,
        "no GPU was found; it needs a driver for Vulkan, Metal or DirectX 12"
    );

    let (infos, wanted) =
        (Vec::from_iter(adapters.iter().map(|own| own.get_info())), wanted_name());
    let selected = select(&infos, &wanted);
    ensure!(
        !selected.is_empty(),
        Device,
        "WGPU_ADAPTER_NAME is {wanted:?}, but the adapters are {}",
        Vec::from_iter(infos.into_iter().map(|info| info.name)).join(", ")
    );
    Ok(selected.into_iter().map(|position| adapters[position].clone()).collect())
}

/// The positions of the adapters of the fastest kind whose name contains `wanted`, each card once.
fn select(infos: &[AdapterInfo], wanted: &str) -> Vec<usize> {
    let is_wanted = |info: &&AdapterInfo| info.name.to_lowercase().contains(&wanted.to_lowercase());
    let slowness = |info: &&AdapterInfo| match info.device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::Cpu => 3,
        _ => 2,
    };
    let Some(best) = infos.iter().filter(is_wanted).min_by_key(slowness) else { return Vec::new() };
    // Windows lists a card under both Vulkan and DirectX, and Vulkan lists it once for each of its
    // drivers. Only Vulkan's bus addresses are reliable: under DirectX, like cards get the same.
    let mut addresses = HashSet::new();
    let is_selected = |&position: &usize| {
        let info = &infos[position];
        let has_address =
            info.backend == wgpu::Backend::Vulkan && !info.device_pci_bus_id.is_empty();
        is_wanted(&info)
            && (info.device_type, info.backend) == (best.device_type, best.backend)
            && (!has_address || addresses.insert(&info.device_pci_bus_id))
    };
    (0..infos.len()).filter(is_selected).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_of_the_fastest_kind_is_listed_once() {
        use DeviceType::{Cpu, DiscreteGpu, IntegratedGpu};
        use wgpu::Backend::{Dx12, Vulkan};
        let infos = [
            ("llvmpipe", Cpu, Vulkan, ""),
            ("Intel UHD", IntegratedGpu, Vulkan, "0000:00:02.0"),
            ("Radeon (RADV)", DiscreteGpu, Vulkan, "0000:01:00.0"),
            ("Radeon (RADV)", DiscreteGpu, Vulkan, "0000:02:00.0"),
            ("Radeon", DiscreteGpu, Vulkan, "0000:01:00.0"),
            ("Radeon", DiscreteGpu, Dx12, "0000:01:00.0"),
            ("Radeon", DiscreteGpu, Dx12, "0000:01:00.0"),
        ]
        .map(|(name, kind, backend, address)| AdapterInfo {
            name: name.into(),
            device_pci_bus_id: address.into(),
            ..AdapterInfo::new(kind, backend)
        });
        assert_eq!(select(&infos, ""), [2, 3]);
        assert_eq!(select(&infos[5..], ""), [0, 1]);
        assert_eq!(select(&infos[..2], ""), [1]);
        assert_eq!(select(&infos, "LLVM"), [0]);
        assert!(select(&infos, "GeForce").is_empty());
    }
}
