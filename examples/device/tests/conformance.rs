faltung_conformance::suite!(faltung::Device::register(example_device::Card).unwrap());
