// TypeScript for the table of operations.

interface Parameter {
  name: string;
  type: string;
  isOptional: boolean;
  isVariadic: boolean;
}

export interface Operation {
  name: string;
  doc: string;
  places: string[];
  parameters: Parameter[];
  returns: string;
}

/** There is one process here, with one device and one generator. */
const LEFT_OUT = ["convAlgorithms", "cpu", "embeddingShard", "getDeviceName", "synchronize"];
const HIDDEN = /^(generator: never|device: string)/;

/** Signatures for the operations whose result depends on their arguments, after the input. */
const EXTREME = [
  ["", "Tensor"],
  ["other: Tensor", "Tensor"],
  ["dim: number, keepdim?: boolean | { keepdim?: boolean }", "Indexed"],
  ["options: { dim: number; keepdim?: boolean }", "Indexed"],
];
const OVERLOADS: Record<string, string[][]> = {
  max: EXTREME,
  min: EXTREME,
  nonzero: [
    ["", "Tensor"],
    ["options: { asTuple: true }", "Tensor[]"],
  ],
};

const TYPES = `import type { Tensor } from "../tensor.js";
import type { DType, Indexed, Optional, Scalar, Variadic } from "../types.js";
`;

/** The text of each generated module. */
export function declare(table: Operation[]): Record<string, string> {
  const rowsAt = (place: string): [number, Operation][] =>
    [...table.entries()].filter(
      ([, own]) => own.places.includes(place) && !LEFT_OUT.includes(own.name),
    );

  // Some names, such as `var`, can be exported but not declared.
  const functions = (place: string): string => {
    const lines = rowsAt(place).map(([row, own]) => {
      const type = signatures(own, false).map((one) => `${comment(own)}${one};`);
      return `${comment(own)}const _${own.name}: { ${type.join(" ")} } =
  (...given: unknown[]) => call<never>(${row}, given);
export { _${own.name} as ${own.name} };`;
    });
    return `import { call } from "../tensor.js";\n${TYPES}${lines.join("\n")}\n`;
  };

  const methods = rowsAt("Method");
  const members = methods.flatMap(([, own]) =>
    signatures(own, true).map((one) => `${comment(own)}${own.name}${one};`),
  );
  const rows = JSON.stringify(Object.fromEntries(methods.map(([row, own]) => [own.name, row])));
  return {
    top: functions("Top"),
    functional: functions("Functional"),
    grad: functions("Grad"),
    fft: functions("Fft"),
    methods: `${TYPES}export interface Methods {\n${members.join("\n")}\n}
/** @internal */
export const rows = ${rows};\n`,
  };
}

function comment({ doc }: Operation): string {
  const camelCase = (code: string): string =>
    code.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase());
  return `/**${doc.replaceAll("\n", "").replace(/`\w+`/g, camelCase)} */\n`;
}

function signatures(operation: Operation, isMethod: boolean): string[] {
  const overloads = OVERLOADS[operation.name];
  if (overloads) {
    return overloads.map(
      ([rest, returns]) => `(${isMethod ? "" : "input: Tensor, "}${rest}): ${returns}`,
    );
  }
  const parameters = operation.parameters.slice(isMethod ? 1 : 0);
  const declared = ({ name, type }: Parameter): string => `${name}: ${type}`;
  const isShown = (own: Parameter): boolean =>
    !HIDDEN.test(declared(own)) && own.name !== "returnIndices";
  const optional = parameters.filter((own) => own.isOptional);
  const variadic = parameters.find((own) => own.isVariadic);
  const required = parameters.filter((own) => !own.isOptional && !own.isVariadic).map(declared);
  const named = optional.filter(isShown).map(({ name, type }) => `${name}?: ${type}`);
  const hidden = optional.findIndex((own) => !isShown(own));
  const byPosition = optional
    .slice(0, hidden < 0 ? undefined : hidden)
    .map((own) => `${declared(own)} | undefined`);

  const signature = (options: string[], returns: string): string => {
    const byName = options.length > 0 ? `{ ${options.join("; ")} }` : "never";
    const rest = variadic
      ? [`...${variadic.name}: Variadic<${variadic.type}, ${byName}>`]
      : optional.slice(0, 1).map(() => `...rest: Optional<[${byPosition.join(", ")}], ${byName}>`);
    return `(${[...required, ...rest].join(", ")}): ${returns}`;
  };
  if (!optional.some((own) => own.name === "returnIndices"))
    return [signature(named, operation.returns.replace("readonly ", ""))];
  return [
    signature([...named, "returnIndices?: false"], "Tensor"),
    signature([...named, "returnIndices: true"], "Indexed"),
  ];
}
