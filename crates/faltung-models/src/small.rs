use faltung::{Activation, Conv, Pool, Result, Tensor, nn};

use crate::network::Network;

/// Two convolutions, each followed by pooling, and two linear layers.
#[derive(Clone, Debug)]
pub(crate) struct SmallNet {
    conv1: nn::Conv2d,
    conv2: nn::Conv2d,
    hidden: nn::Linear,
    fc: nn::Linear,
}

faltung::module!(SmallNet { conv1, conv2, hidden, fc });

impl SmallNet {
    pub fn new(channels: usize, [height, width]: [usize; 2], classes: usize) -> Result<SmallNet> {
        let features = height.div_ceil(4).saturating_mul(width.div_ceil(4)).saturating_mul(64);
        Ok(SmallNet {
            conv1: nn::Conv2d::new(channels, 32, 3, Conv::new().padding(1))?,
            conv2: nn::Conv2d::new(32, 64, 3, Conv::new().padding(1))?,
            hidden: nn::Linear::new(features, 128)?,
            fc: nn::Linear::new(128, classes)?,
        })
    }
}

impl Network for SmallNet {
    fn embed(&self, pictures: &Tensor) -> Result<Tensor> {
        let mut x = pictures.clone();
        for conv in [&self.conv1, &self.conv2] {
            x = conv.forward(&x)?.max_pool2d(Pool::new(2).ceil_mode(true))?;
            x.activate_(Activation::Relu)?;
        }
        self.hidden.forward(&x.flatten(1, -1)?)?.relu()
    }

    fn head(&self) -> &nn::Linear {
        &self.fc
    }

    fn head_mut(&mut self) -> &mut nn::Linear {
        &mut self.fc
    }

    fn fold(&mut self) -> Result<()> {
        Ok(())
    }
}
