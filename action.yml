name: qtest bot
description: Sorts a pull request's real failures from flaky ones, and keeps one comment on it current.
branding:
  icon: check-circle
  color: blue

inputs:
  token:
    description: The token that reads the checks and writes the comment.
    default: ${{ github.token }}
  login:
    description: For an app's token, the name that it comments under, such as my-app[bot].
    default: ""
  history-branch:
    description: The branch whose root holds the history. Without one, the base's own runs are the evidence.
    default: ""
  history:
    description: The URL of a history's database, instead of a branch. Pass it from a secret.
    default: ""
  pull-request:
    description: A pull request's number. By default it is found from the event's head commit.
    default: ""
  rerun:
    description: Whether to rerun the jobs whose status is rerun, also without the label that asks for it.
    default: "false"
  wait:
    description: The minutes to stay for those reruns. With an app's token 0 will do, as their end is an event.
    default: "45"

# Inputs reach the scripts as variables, never as part of their text.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install qtest
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ startsWith(inputs.history, 'postgres') && '[postgres]' || '' }}
      run: |
        "$PYTHON" -m venv qtest-bot
        qtest-bot/bin/pip install --quiet "$GITHUB_ACTION_PATH$EXTRAS"

    - name: Fetch the history
      if: inputs.history-branch != ''
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        BRANCH: ${{ inputs.history-branch }}
      run: |
        helper='!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
        remote="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        found=$(git -c credential.helper="$helper" ls-remote "$remote" "refs/heads/$BRANCH")
        rm -rf qtest-history
        if [ -n "$found" ]; then
          git -c credential.helper="$helper" clone --quiet --depth 1 --branch "$BRANCH" "$remote" qtest-history
        else
          echo "::notice::The history's branch does not exist yet."
        fi

    - name: Triage and comment
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        LOGIN: ${{ inputs.login }}
        BRANCH: ${{ inputs.history-branch }}
        HISTORY: ${{ inputs.history }}
        PULL_REQUEST: ${{ inputs.pull-request }}
        RERUN: ${{ inputs.rerun }}
        WAIT: ${{ inputs.wait }}
      run: |
        if [ -n "$HISTORY" ] && [ -n "$BRANCH" ]; then
          echo "::error::Give history or history-branch, not both." && exit 2
        fi
        options=(--wait "$WAIT")
        if [ -n "$HISTORY" ]; then options+=(--history "$HISTORY"); fi
        if [ -n "$BRANCH" ] && [ -d qtest-history ]; then options+=(--history qtest-history); fi
        if [ -n "$LOGIN" ]; then options+=(--login "$LOGIN"); fi
        if [ -n "$PULL_REQUEST" ]; then options+=(--pr "$PULL_REQUEST"); fi
        if [ "$RERUN" = true ]; then options+=(--rerun); fi
        qtest-bot/bin/qtest bot "${options[@]}"
