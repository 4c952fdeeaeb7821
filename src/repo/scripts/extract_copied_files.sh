# Extracts the `copy` files from a tar archive on stdin. The arguments are their patterns for .git/info/exclude.
enter_directory
mkdir -p .git/info
printf '%s\n' "$@" >>.git/info/exclude
tar -xof -
