#!/bin/sh
# Cargo runs the compiler through this for each package of the generated workspace.
set -e
case $CARGO_PKG_NAME in
ipusim | ipusim-vertex) exec "$@" --cap-lints allow ;;
esac
[ -f "$CARGO_MANIFEST_DIR/.origin" ] || exec "$@"

# Cargo read a copy of the user's manifest. The code is told where the real one is.
CARGO_MANIFEST_DIR=$(cat "$CARGO_MANIFEST_DIR/.origin")
CARGO_MANIFEST_PATH=$CARGO_MANIFEST_DIR/Cargo.toml
"$@"

# So is a build script, and it runs there.
case $CARGO_CRATE_NAME in
build_script_*) ;;
*) exit ;;
esac
for argument; do
    case $previous/$argument in
    --out-dir/*) folder=$argument ;;
    -C/extra-filename=*) suffix=${argument#*=} ;;
    esac
    previous=$argument
done
script=$folder/$CARGO_CRATE_NAME$suffix
mv "$script" "$folder/script"
cat >"$script" <<'END'
#!/bin/sh
set -e
CARGO_MANIFEST_DIR=$(cat .origin)
CARGO_MANIFEST_PATH=$CARGO_MANIFEST_DIR/Cargo.toml
cd "$CARGO_MANIFEST_DIR"
exec "${0%/*}/script"
END
chmod +x "$script"
