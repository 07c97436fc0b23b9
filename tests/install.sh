#!/usr/bin/env bash
# Installs the committed tree in three ways, removes the checkout, and has each installation run and build k-means.
# Name some of `wheel`, `pip` and `cargo` to try only those. A CARGO_TARGET_DIR shares the builds.
set -euxo pipefail
ways=${*:-wheel pip cargo}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$(dirname "$0")/.." "$scratch/checkout"
cd "$scratch"
# Cargo would take what it built from an earlier checkout for this one's.
[ -z "${CARGO_TARGET_DIR:-}" ] || cargo clean --release --workspace --manifest-path checkout/Cargo.toml
cp checkout/apps/kmeans.rad checkout/apps/data/blobs.csv .

for way in $ways; do
  [ "$way" = cargo ] || python3 -m venv "$way"
  case $way in
    wheel) wheel/bin/pip wheel --quiet --no-deps ./checkout; wheel/bin/pip install --quiet ./raddle-*.whl ;;
    pip) pip/bin/pip install --quiet "git+file://$scratch/checkout" ;;
    cargo) cargo install --locked --git "file://$scratch/checkout" --root cargo ;;
  esac
done
rm -rf checkout

cat >caller.c <<'END'
#include "kmeans.h"
int main(void) {
  const float points[] = {0, 0, 0, 2, 9, 0, 9, 2};
  kmeans_main_result found;
  return kmeans_main(points, 4, 2, 2, 0, 9, &found, 0) != RADDLE_OK || found.inertia != 4;
}
END
for way in $ways; do
  export RADDLE_CACHE=$scratch/$way/cache
  "$way/bin/raddle" run kmeans.rad points=blobs.csv k=4 --cpp | grep inertia
  "$way/bin/raddle" build kmeans.rad d=2 k=2 --cpp --out "$way/built"
  cc caller.c -I"$way/built" -L"$way/built" -lkmeans -o caller
  LD_LIBRARY_PATH=$way/built ./caller
  [ "$way" = cargo ] || "$way/bin/python" -c '
import raddle
assert raddle.load("kmeans.rad").main([[0, 0], [0, 2], [9, 0], [9, 2]], k=2).inertia == 4'
done
