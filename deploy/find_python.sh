#!/bin/sh
# Print the path of an interpreter of the version in .python-version: $PYTHON if set, else one on PATH, else uv's.
set -eu
version=$(cat "$(dirname "$0")/../.python-version")

print_if_matching() {
    "$1" -c 'import sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]: sys.exit(1)
print(sys.executable)' "$version" 2> /dev/null
}

if [ -n "${PYTHON:-}" ]; then
    print_if_matching "$PYTHON" && exit
    echo "PYTHON=$PYTHON is not Python $version, which hopgraph requires. Unset PYTHON or correct it." >&2
    exit 1
fi
for candidate in "python$version" python3; do
    print_if_matching "$candidate" && exit
done
if command -v uv > /dev/null; then
    uv python find --system "$version" 2> /dev/null && exit
    uv python install --no-bin "$version" >&2 && uv python find --system "$version" && exit
fi
echo "hopgraph requires Python $version, which is not installed. Install it, then run make again:" >&2
echo "    curl -LsSf https://astral.sh/uv/install.sh | sh && ~/.local/bin/uv python install $version" >&2
exit 1
