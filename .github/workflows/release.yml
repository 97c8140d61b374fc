# Tests every change. On a tag vX.Y.Z it also builds every wheel, attaches them to a release, and
# publishes a package index of all releases on GitHub Pages.
name: Test and release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y git curl bzip2 ca-certificates
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$PWD" && bash .ci/run

  sdist:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(cat VERSION)"
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-sdist
          path: dist/*.tar.gz

  # Every wheel is built from the sdist, which holds the third-party sources.
  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, name: core, package: . }
          - { os: ubuntu-24.04-arm, name: core, package: . }
          - { os: macos-15, name: core, package: . }
          - { os: macos-15-intel, name: core, package: . }
          - { os: windows-2025, name: core, package: . }
          - { os: ubuntu-24.04, name: cuda13, package: wheels/cuda13 }
          - { os: ubuntu-24.04, name: cuda12, package: wheels/cuda12 }
          - { os: ubuntu-24.04, name: rocm, package: wheels/rocm }
          - { os: ubuntu-24.04, name: xpu, package: wheels/xpu }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          name: dist-sdist
      - run: tar -xf optix-*.tar.gz --strip-components=1
      - run: python -m pip install "cibuildwheel~=4.4"
      - run: python -m cibuildwheel --output-dir wheelhouse "$PACKAGE"
        env:
          PACKAGE: ${{ matrix.package }}
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.name }}-${{ matrix.os }}
          path: wheelhouse/*.whl

  release:
    needs: [test, wheels]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
    concurrency: package-index
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - name: Attach the files to a release
        run: |
          gh release view "$GITHUB_REF_NAME" >/dev/null ||
            gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
      - name: Index the files of every release
        run: |
          gh api --paginate "repos/$GITHUB_REPOSITORY/releases" \
            --jq '.[] | select(.draft | not) | .assets[]' | python3 tools/package_index.py site
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - uses: actions/deploy-pages@v4

  # Leave the repository variable PUBLISH_TO_PYPI unset while the name optix is another project's.
  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: release
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
