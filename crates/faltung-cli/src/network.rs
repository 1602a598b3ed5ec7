use faltung::{Conv, Pool, Result, Tensor, nn};

/// Two convolutions, each followed by pooling, and two linear layers.
pub struct SmallNet {
    conv1: nn::Conv2d,
    conv2: nn::Conv2d,
    hidden: nn::Linear,
    head: nn::Linear,
}

faltung::module!(SmallNet { conv1, conv2, hidden, head });

impl SmallNet {
    pub fn new([channels, height, width]: [usize; 3], classes: usize) -> Result<SmallNet> {
        Ok(SmallNet {
            conv1: nn::Conv2d::new(channels, 32, 3, Conv::new().padding(1))?,
            conv2: nn::Conv2d::new(32, 64, 3, Conv::new().padding(1))?,
            hidden: nn::Linear::new(64 * height.div_ceil(4) * width.div_ceil(4), 128)?,
            head: nn::Linear::new(128, classes)?,
        })
    }

    /// The score of each class, for pictures whose pixels are bytes.
    pub fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let mut x = images.div(64.0)?.sub(1.0)?;
        for conv in [&self.conv1, &self.conv2] {
            x = conv.forward(&x)?.max_pool2d(Pool::new(2).ceil_mode(true))?.relu()?;
        }
        self.head.forward(&self.hidden.forward(&x.flatten(1, -1)?)?.relu()?)
    }
}
