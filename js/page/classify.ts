// Classifies the user's picture with the user's model, as `faltung classify` does.

import type { onnx, Tensor } from "faltung-js";

export interface Question {
  model: File;
  picture: File;
}

export interface Answer {
  note: string;
  labels?: string[];
}

/** What `faltung export` stores as `preprocessing`. */
interface Preprocessing {
  input_size: [number, number, number];
  interpolation: "bicubic" | "bilinear" | "nearest";
  crop_pct: number;
  crop_mode: "center" | "squash";
  mean: number[];
  std: number[];
}

type Library = typeof import("faltung-js");

const SHOWN = 5;
/** The browser shrinks a larger picture first, since as floats it would not fit a phone's memory. */
const MAX_PIXELS = 4e6;

/** The picture as `[1, 3, height, width]`, upright and over white. */
async function decode({ tensor }: Library, file: File): Promise<Tensor> {
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read`);
  });
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d") as OffscreenCanvasRenderingContext2D;
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  const bytes = new Uint8Array(context.getImageData(0, 0, width, height).data.buffer);
  return tensor(bytes, { shape: [1, height, width, 4] })
    .narrow(3, 0, 3)
    .permute(0, 3, 1, 2);
}

/** The size at which a picture just covers `input_size / crop_pct`. */
function scaledSize([height, width]: number[], given: Preprocessing): number[] {
  const [rows, columns] = given.input_size.slice(1).map((own) => Math.floor(own / given.crop_pct));
  if (given.crop_mode === "squash") return [rows, columns];
  const [wide, tall] = [rows * width, columns * height];
  return wide >= tall ? [rows, Math.floor(wide / height)] : [Math.floor(tall / width), columns];
}

function prepare({ nn, tensor }: Library, picture: Tensor, given: Preprocessing): Tensor {
  const [rows, columns] = scaledSize(picture.shape.slice(2), given);
  const antialias = given.interpolation !== "nearest";
  const mode = antialias ? given.interpolation : "nearest-exact";
  let x = picture.float();
  // As in Pillow, the width comes first, and each step rounds to 8 bits.
  for (const height of [picture.shape[2], rows]) {
    x = nn.functional.interpolate(x, { size: [height, columns], mode, antialias });
    x = x.round().clamp(0, 255);
  }
  for (const dim of [2, 3]) {
    const size = given.input_size[dim - 1];
    const margin = tensor((x.shape[dim] - size) / 2).round();
    x = x.narrow(dim, margin.item(), size);
  }
  const perChannel = (values: number[]): Tensor => tensor(values, { shape: [-1, 1, 1] });
  if (given.mean.length === 1) x = x.mul(perChannel([0.299, 0.587, 0.114])).sum(1, true);
  return x.div(255).sub(perChannel(given.mean)).div(perChannel(given.std));
}

async function open(library: Library, file: File): Promise<[onnx.Model, string[], Preprocessing]> {
  try {
    const model = library.onnx.load(await file.arrayBuffer());
    const { labels, preprocessing } = model.metadata.properties;
    if (labels && preprocessing) return [model, JSON.parse(labels), JSON.parse(preprocessing)];
    throw new Error("it has no labels and preprocessing; make it with `faltung export`");
  } catch (error) {
    throw new Error(`cannot use ${file.name}: ${(error as Error).message}`);
  }
}

async function classify(question: Question): Promise<Answer> {
  // A static import would delay the handler below, and the question would be lost.
  const library = await import("faltung-js");
  const [model, names, preprocessing] = await open(library, question.model);
  const input = prepare(library, await decode(library, question.picture), preprocessing);
  const start = performance.now();
  const [logits] = Object.values(model.run({ [model.inputs[0].name]: input }));
  const note = `The model took ${(performance.now() - start).toFixed(0)} ms.`;
  const shares = logits.flatten().softmax(0).tolist() as number[];
  const order = [...shares.keys()].sort((a, b) => shares[b] - shares[a]).slice(0, SHOWN);
  return { note, labels: order.map((at) => `${names[at]}: ${(100 * shares[at]).toFixed(1)}%`) };
}

self.onmessage = async ({ data }: MessageEvent<Question>): Promise<void> =>
  postMessage(await classify(data).catch((error: Error): Answer => ({ note: error.message })));
