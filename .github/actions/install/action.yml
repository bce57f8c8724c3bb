name: Install qtest
description: Puts qtest on the PATH, and the history in the folder `history`.

inputs:
  torch:
    description: The release of torch. Without one, only what triage needs is installed.
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
    - if: inputs.torch != ''
      shell: bash
      env:
        TORCH: ${{ inputs.torch }}
      run: scripts/install && echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - if: inputs.torch == ''
      shell: bash
      run: pip install --quiet .
    - shell: bash
      run: .github/history-branch fetch history
