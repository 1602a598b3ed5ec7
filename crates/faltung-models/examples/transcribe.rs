//! Speech to text: `cargo run --release --example transcribe -- SPEECH.wav`

use std::error::Error;

use faltung::{Interpolation, Resize, Tensor};
use faltung_models::Wav2Vec2;
use hound::{SampleFormat, WavReader};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a WAV file with English speech")?;
    let mut wav = WavReader::open(&path).map_err(|error| format!("{path}: {error}"))?;
    let spec = wav.spec();
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: Result<Vec<f32>, _> = match spec.sample_format {
        SampleFormat::Float => wav.samples().collect(),
        SampleFormat::Int => {
            wav.samples::<i32>().map(|level| Ok(level? as f32 / full_scale)).collect()
        }
    };
    let mono = Tensor::new(samples?)?.reshape((-1, usize::from(spec.channels)))?.mean(1)?;

    let model = Wav2Vec2::load("facebook/wav2vec2-base-960h")?;
    // As a picture of one row, the sound is resampled with a filter against aliasing.
    let len = mono.numel() * model.sample_rate() / spec.sample_rate as usize;
    let resize = Resize::to([1, len]).mode(Interpolation::Cubic).antialias(true);
    let sound = mono.reshape([1, 1, 1, -1])?.interpolate(resize)?.flatten(0, -1)?;
    for part in sound.chunk(len.div_ceil(30 * model.sample_rate()), 0)? {
        println!("{}", model.transcribe(&part)?);
    }
    Ok(())
}
