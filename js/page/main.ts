// Shows what the worker reports.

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

const worker = new Worker("worker.js", { type: "module" });
worker.onmessage = (event: MessageEvent<Report>): void => show(event.data);
worker.onerror = (event): void => show({ kind: "end", error: event.message ?? "It cannot start" });
