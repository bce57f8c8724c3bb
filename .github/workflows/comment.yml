# This workflow can write, also for pull requests from forks. It therefore checks out the default branch
# and nothing else, and the bot reads a pull request's logs and artifacts only as data.
name: Comment

on:
  workflow_run:
    workflows: [Pull request]
    types: [completed]
  workflow_dispatch:
    inputs:
      pull-request:
        description: The pull request's number
        required: true
      rerun:
        description: Rerun the jobs whose status is rerun
        type: boolean

permissions:
  actions: write
  checks: read
  contents: read
  issues: read
  pull-requests: write
  statuses: read

# By commit and not by branch, or a late run for an older commit could displace the newer one in the queue.
concurrency:
  group: comment-${{ github.event.workflow_run.head_sha || inputs.pull-request }}

jobs:
  comment:
    if: github.event_name == 'workflow_dispatch' || github.event.workflow_run.event == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
      - uses: ./
        with:
          history-branch: qtest-history
          pull-request: ${{ inputs.pull-request }}
          rerun: ${{ inputs.rerun }}
