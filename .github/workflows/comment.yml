# This workflow can write, also for pull requests from forks. It therefore checks out the default branch
# and nothing else, and the bot reads a pull request's logs and artifacts only as data.
name: Comment

on:
  workflow_run:
    workflows: [Pull request]
    types: [completed]
  check_run:
    types: [completed]
  status:
  schedule:
    - cron: "43 * * * *"
  workflow_dispatch:
    inputs:
      pull-request:
        description: The pull request's number. Without one, all recent ones that have no final verdict.

permissions:
  actions: write
  checks: read
  contents: read
  issues: read
  pull-requests: write
  statuses: write

# By commit and not by branch, or a late run for an older commit could displace the newer one in the queue.
concurrency:
  group: >-
    comment-${{ github.event.workflow_run.head_sha || github.event.check_run.head_sha || github.event.sha
    || inputs.pull-request }}

jobs:
  comment:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
      - uses: ./
        with:
          history-branch: qtest-history
          pull-request: ${{ inputs.pull-request }}
          rerun: true
