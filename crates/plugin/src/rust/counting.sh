#!/bin/sh
# The compiler's wrapper for a build that is counted. It adds flags, and hands over to the usual one.
usual=${0%/*}/rustc.sh
case $CARGO_PKG_NAME in
ipusim) exec "$usual" "$@" ;;
ipusim-vertex) exec "$usual" "$@" --cfg ipusim_counting ;;
esac
# What runs as a part of the build is not optimised, and is not counted.
case " $* " in
*" --crate-type proc-macro "* | *" --crate-type bin "*) exec "$usual" "$@" ;;
*" opt-level=3 "*) ;;
*) exec "$usual" "$@" ;;
esac

# The tile's compiler unrolls a short loop whole, but no other, and makes no vectors.
# `-Bsymbolic` lets each block call our counter directly, which saves a sixth of the time.
exec "$usual" "$@" --emit=llvm-ir -Ccodegen-units=1 -Cdebuginfo=line-tables-only -Cstrip=debuginfo \
    -Cno-vectorize-loops -Cno-vectorize-slp \
    -Cllvm-args=-unroll-runtime=false -Cllvm-args=-unroll-allow-partial=false \
    -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-trace-pc-guard -Cllvm-args=-sanitizer-coverage-pc-table \
    -Clink-arg=-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset,-Bsymbolic
