# Its scripts are tested against a mock of GitHub's API. The action has NOT BEEN RUN on GitHub.
name: ensemble plan
description: Post what a pull request changes about a team, as one comment that is kept current
inputs:
  manifest:
    description: The manifest, or its folder. Each manifest has a comment of its own.
    default: .
  against:
    description: The branch, tag or commit to plan against. By default, the pull request's base.
    default: ""
  comment:
    description: With false, the plan goes only to the job's summary and log.
    default: "true"
  token:
    description: The token that writes the comment. It needs write access to pull requests.
    default: ${{ github.token }}
outputs:
  changes:
    description: false if the plan is empty, else true.
    value: ${{ steps.plan.outputs.changes }}
  file:
    description: The path of a file with the plan in Markdown.
    value: ${{ steps.plan.outputs.file }}
runs:
  using: composite
  steps:
    - name: Install ensemble
      shell: bash
      run: '"$GITHUB_ACTION_PATH/install.sh"'
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
    - name: Plan
      id: plan
      shell: bash
      run: '"$GITHUB_ACTION_PATH/plan.sh"'
      # Inputs travel in variables, so that no shell reads them as code.
      env:
        INPUT_MANIFEST: ${{ inputs.manifest }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_TOKEN: ${{ inputs.token }}
