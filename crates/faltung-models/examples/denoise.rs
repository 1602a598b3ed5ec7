//! A U-Net learns to remove noise from the top of a photo, and is tested on the bottom:
//! `cargo run --release --example denoise -- PHOTO` writes that part to `denoised.png`, with the
//! noise and without.

use std::error::Error;

use faltung::{Result, Tensor, image, optim};
use faltung_models::UNet2d;

const STEPS: usize = 400;
const PATCH: usize = 48;
const NOISE: f64 = 0.1;

fn main() -> Result<(), Box<dyn Error>> {
    let photo =
        image::load(std::env::args().nth(1).ok_or("give the path of a photo")?)?.div(255)?;
    let [train, test] = <[_; 2]>::try_from(photo.chunk(2, 1)?).or(Err("the photo is too small"))?;

    faltung::manual_seed(0);
    let net = UNet2d::new(3, 3, &[16, 32, 64])?;
    let mut adam = optim::AdamW::new(&net);
    let schedule = optim::Schedule::cosine(5e-3, STEPS, 0.0);
    for step in 0..STEPS {
        let clean = Tensor::stack(&(0..16).map(|_| patch(&train)).collect::<Result<Vec<_>>>()?, 0)?;
        let noise = clean.randn_like()?;
        let loss = net.forward(&(clean + &noise * NOISE))?.mse_loss(&noise)?;
        adam.set_lr(schedule.at(step));
        adam.step(&loss.backward()?)?;
        if step % 50 == 0 {
            println!("step {step}  loss {:.3}", loss.item::<f32>()?);
        }
    }

    let noisy = &test + test.randn_like()? * NOISE;
    let denoised = &noisy - net.folded()?.forward(&noisy.unsqueeze(0)?)?.squeeze(0)? * NOISE;
    for (name, picture) in [("noisy", &noisy), ("denoised", &denoised)] {
        let error: f64 = picture.clamp(0, 1)?.mse_loss(&test)?.item()?;
        println!("{name}: {:.1} dB", -10.0 * error.log10());
    }
    Ok(image::save(&Tensor::cat(&[noisy, denoised], 1)?, "denoised.png")?)
}

/// A square from a random place.
fn patch(picture: &Tensor) -> Result<Tensor> {
    [1, 2].into_iter().try_fold(picture.clone(), |part, dim| {
        let room = part.size(dim)?.saturating_sub(PATCH);
        let start = Tensor::randint(0, room as i64 + 1, [])?.item::<i64>()?;
        part.narrow(dim, start, part.size(dim)? - room)
    })
}
