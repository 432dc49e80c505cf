# NOT RUN: this workflow passes actionlint, and has never run on GitHub. Its scripts have run only on Linux.
# A tag such as v1.2.3 gives a draft release. Started by hand on a branch, it only builds. See docs/install.md.
name: release
on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  package:
    strategy:
      matrix:
        runner: [ubuntu-24.04, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      DEB_MAINTAINER: ${{ vars.DEB_MAINTAINER }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal "$version"
          rustup default "$version"
      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq --raw-output '.packages[] | select(.name == "ensemble-agents").version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::Cargo.toml has the version $version. Tag v$version, or change Cargo.toml."
            exit 1
          fi
      - name: Package
        run: scripts/package lto dist
      - name: Install and run the tarball and the .deb
        if: runner.os == 'Linux'
        run: sudo scripts/check-package dist/*.tar.gz dist/*.deb
      - name: Install and run the tarball
        if: runner.os == 'macOS'
        run: |
          brew install tmux
          tar -xzf dist/*.tar.gz --strip-components 1 -C "$RUNNER_TEMP"
          cd "$RUNNER_TEMP"
          echo 'agents.job.command = "sleep 60"' >team.toml
          bin/ensemble apply
          bin/ensemble down
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: package
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - name: Draft the release
        run: |
          sha256sum --check ./*.sha256
          flags=(--draft --verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
