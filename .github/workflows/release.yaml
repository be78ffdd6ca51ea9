# docs/releasing.md describes this. Its logic is in `cargo xtask dist` and `cargo xtask publish`.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: release-${{ github.ref }}

jobs:
  test:
    uses: ./.github/workflows/ci.yaml
    permissions:
      contents: read

  audit:
    uses: ./.github/workflows/audit.yaml
    permissions:
      contents: read

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    # Debian 12, so that the programs run on RHEL 9, and both images have the same libraries.
    container: docker.io/library/rust:1.95-bookworm@sha256:6258907abe69656e41cd992e0b705cdcfabcbbe3db374f92ed2d47121282d4a1
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - name: Take the security updates of the libraries that the image ships
        run: apt-get update --error-on=any && apt-get install --yes --only-upgrade libc6 libgcc-s1
      - name: Build the release
        run: |
          cargo xtask dist --tag "$GITHUB_REF_NAME" --image "ghcr.io/${GITHUB_REPOSITORY,,}" --pin --output release/dist
          cp target/debug/xtask release/
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: release
          path: release
          if-no-files-found: error

  # The only job that can write. It checks nothing out, and runs no build script.
  publish:
    needs: [test, audit, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
      - name: Push and sign
        id: published
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          chmod +x xtask
          ./xtask publish dist | tee --append "$GITHUB_OUTPUT"
      - name: Attest where the files were built
        uses: actions/attest@59d89421af93a897026c735860bf21b6eb4f7b26 # v4.1.0
        with:
          subject-checksums: dist/SHA256SUMS
      - name: Attest where the image was built
        uses: actions/attest@59d89421af93a897026c735860bf21b6eb4f7b26 # v4.1.0
        with:
          subject-name: ${{ steps.published.outputs.image }}
          subject-digest: ${{ steps.published.outputs.image-digest }}
      - name: Create the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          mapfile -t files < <(find dist -maxdepth 1 -type f)
          gh release create "$GITHUB_REF_NAME" --verify-tag "${files[@]}" \
            --notes "[The changelog]($GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md) has the gains and the upgrade steps."
