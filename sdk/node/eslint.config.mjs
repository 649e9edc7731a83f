// .ci/sdk runs this from the repository's root, so that it covers the examples and benchmarks too.
import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["**/dist", "**/src/gen"] },
  {
    files: ["**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
  },
  { files: ["**/*.mjs"], extends: [typescript.configs.recommended] },
);
