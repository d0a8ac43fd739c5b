import js from "@eslint/js";

// tsc knows which names each folder's platform has.
export default [js.configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error" } }];
