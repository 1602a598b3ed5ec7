// Shows what the workers report.

import type { Answer, Question } from "./classify.js";
import type { Report } from "./worker.js";

const NAMES = "T-shirt,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Boot".split(",");
const [SHOWN, SIDE] = [24, 28];
/** The plot's size in its own units, and the loss at its top. */
const [WIDTH, HEIGHT, TOP] = [800, 200, 2.5];

const element = (id: string): HTMLElement => document.getElementById(id) as HTMLElement;
const points: string[] = [];
let [steps, labels]: [number, Uint8Array] = [1, new Uint8Array()];

function figure(pixels: Uint8Array): HTMLElement {
  const canvas = Object.assign(document.createElement("canvas"), { width: SIDE, height: SIDE });
  const colours = Uint8ClampedArray.from([...pixels].flatMap((grey) => [grey, grey, grey, 255]));
  canvas.getContext("2d")?.putImageData(new ImageData(colours, SIDE), 0, 0);
  const both = document.createElement("figure");
  both.append(canvas, document.createElement("figcaption"));
  return both;
}

function show(report: Report): void {
  switch (report.kind) {
    case "start":
      ({ steps, labels } = report);
      for (let at = 0; at < SHOWN; at++) {
        element("pictures").append(
          figure(report.pixels.subarray(at * SIDE ** 2, (at + 1) * SIDE ** 2)),
        );
      }
      element("status").textContent = "Training";
      break;
    case "step":
      points.push(
        `${(WIDTH * points.length) / steps},${HEIGHT * Math.max(0, 1 - report.loss / TOP)}`,
      );
      element("curve").setAttribute("points", points.join(" "));
      element("step").textContent = `${points.length} of ${steps}`;
      element("loss").textContent = report.loss.toFixed(3);
      element("time").textContent = `${report.milliseconds.toFixed(0)} ms`;
      break;
    case "test":
      element("accuracy").textContent = `${(100 * report.accuracy).toFixed(1)}%`;
      document.querySelectorAll("figcaption").forEach((caption, at) => {
        const [guess, truth] = [NAMES[report.predictions[at]], NAMES[labels[at]]];
        caption.textContent = guess === truth ? guess : `${guess}\n(${truth})`;
        caption.className = guess === truth ? "" : "wrong";
      });
      break;
    case "end":
      element("status").textContent = report.error ?? "Done";
  }
}

/** Starts a worker. `fail` gets the reason if it cannot run. */
function start<T>(
  file: string,
  receive: (message: T) => void,
  fail: (why: string) => void,
): Worker {
  const worker = new Worker(file, { type: "module" });
  worker.onmessage = (event: MessageEvent<T>): void => receive(event.data);
  worker.onerror = (event): void =>
    fail(event.message?.replace(/^(Uncaught )?Error: /, "") ?? `cannot load ${file}`);
  return worker;
}

function answer({ note, labels }: Answer): void {
  const item = (text: string): HTMLElement =>
    Object.assign(document.createElement("li"), { textContent: text });
  element("note").textContent = note;
  element("labels").replaceChildren(...(labels ?? []).map(item));
}

let classifier: Worker | undefined;

function classify(): void {
  const chosen = (id: string): File | undefined => (element(id) as HTMLInputElement).files?.[0];
  const [model, picture] = [chosen("model"), chosen("picture")];
  const preview = element("preview") as HTMLImageElement;
  URL.revokeObjectURL(preview.src);
  preview.hidden = true;
  preview.onload = (): void => preview.removeAttribute("hidden");
  if (picture) preview.src = URL.createObjectURL(picture);

  // Ending the worker drops an answer that is out of date, and frees its model.
  classifier?.terminate();
  answer({ note: model && picture ? "Classifying" : "" });
  if (!model || !picture) return;
  classifier = start("classify.js", answer, (note) => answer({ note }));
  classifier.postMessage({ model, picture } satisfies Question);
}

start("worker.js", show, (error) => show({ kind: "end", error }));
for (const id of ["model", "picture"]) element(id).onchange = classify;
