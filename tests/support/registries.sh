#!/bin/sh
# Fills the directory `www` with three registries. Each offers `tiny`: as a crate, an npm package and a wheel.
set -eu

mkdir -p www/crates/ti/ny www/npm www/simple/tiny tiny-1.0.0/src package tiny-1.0.0.dist-info

echo 'pub const NAME: &str = "crate";' > tiny-1.0.0/src/lib.rs
printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' > tiny-1.0.0/Cargo.toml
tar czf www/tiny.crate tiny-1.0.0
echo '{"dl": "https://crates.example.test/{crate}.crate"}' > www/crates/config.json
jq -nc --arg sum "$(sha256sum www/tiny.crate | cut -c -64)" \
  '{name: "tiny", vers: "1.0.0", deps: [], features: {}, cksum: $sum}' > www/crates/ti/ny/tiny

echo 'module.exports = "package"' > package/index.js
echo '{"name": "tiny", "version": "1.0.0"}' > package/package.json
tar czf www/npm/tiny.tgz package
jq '{name, "dist-tags": {latest: .version},
  versions: {(.version): (. + {dist: {tarball: "https://npm.example.test/npm/tiny.tgz"}})}}' \
  package/package.json > www/npm/tiny

echo 'print("wheel")' > tiny.py
printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0.0\n' > tiny-1.0.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > tiny-1.0.0.dist-info/WHEEL
touch tiny-1.0.0.dist-info/RECORD
wheel=tiny-1.0.0-py3-none-any.whl
/usr/bin/python3 -m zipfile -c "www/$wheel" tiny.py tiny-1.0.0.dist-info
echo "<a href=\"https://wheels.example.test/$wheel\">$wheel</a>" > www/simple/tiny/index.html
