//! `model_args` in `config.json`: the arguments that timm builds the network with.

use faltung::Result;
use faltung_core::bail;
use serde_json::{Map, Value, json};

use super::architecture::Architecture;
use crate::resnet::{GlobalPool, Variant};

pub(super) type Arguments = Map<String, Value>;

/// These only change how a network is initialised or trained.
const IGNORED: [&str; 4] = ["drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"];

/// The variant that the arguments ask for. Any argument that would give a network which cannot be
/// built here is an error.
pub(super) fn variant(
    arguments: &Arguments,
    architecture: &Architecture,
    classes: usize,
) -> Result<Variant> {
    let is_resnet = matches!(architecture, Architecture::ResNet(_));
    let plain = match architecture {
        Architecture::ResNet(design) => json!({
            "num_classes": classes, "cardinality": design.groups, "base_width": design.base_width,
            "stem_width": 64, "stem_type": "", "replace_stem_pool": false, "block_reduce_first": 1,
            "down_kernel_size": 1, "avg_down": false, "channels": [64, 128, 256, 512],
            "act_layer": "relu", "block_args": {},
        }),
        _ => json!({ "num_classes": classes, "output_stride": 32 }),
    };
    let mut variant = Variant::default();
    for (name, value) in arguments {
        match (name.as_str(), value.as_u64(), pool(value)) {
            ("in_chans", Some(_), _) => {}
            ("output_stride", Some(stride @ (8 | 16 | 32)), _) if is_resnet => {
                variant.output_stride = stride as usize;
            }
            ("global_pool", _, Some(pool)) if is_resnet || pool == GlobalPool::Avg => {
                variant.global_pool = pool;
            }
            // A backbone may have no pooling, and then gets the usual one with its new last layer.
            ("global_pool", ..) if classes == 0 && value == "" => {}
            (name, ..) if IGNORED.contains(&name) || value.is_null() || *value == plain[name] => {}
            _ => bail!(
                Format,
                "config.json has {name} = {value} in model_args, which is not supported"
            ),
        }
    }
    Ok(variant)
}

/// timm's "fast" poolings compute the same as the others.
pub(super) fn pool(value: &Value) -> Option<GlobalPool> {
    let name = value.as_str()?.to_lowercase();
    let name = if name == "fast" { "avg" } else { name.trim_start_matches("fast") };
    serde_json::from_value(name.trim_start_matches('_').into()).ok()
}

/// The `model_args` to save for one of timm's networks, or `None` if it has timm's defaults.
pub(super) fn of(channels: usize, variant: Variant) -> Option<Arguments> {
    let mut arguments = Map::from_iter([("in_chans".into(), json!(channels))]);
    if variant != Variant::default() {
        arguments.insert("output_stride".into(), json!(variant.output_stride));
        arguments.insert("global_pool".into(), json!(variant.global_pool));
    }
    (channels != 3 || arguments.len() > 1).then_some(arguments)
}
