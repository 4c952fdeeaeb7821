# Prints the real path of file $1 relative to $directory, a NUL byte, and at most $2 bytes of its content.
enter_directory
root=$(pwd -P)
case $1 in /*) path=$1 ;; *) path=./$1 ;; esac
real_path=$(realpath "$path" 2>/dev/null) || real_path=$root/$path
case $real_path in
  "$root"/*) ;;
  *) fail PathOutsideDirectory ;;
esac
[ -f "$real_path" ] && [ "$real_path" != "$root/$path" ] || fail MissingFile
printf '%s\0' "${real_path#"$root"/}"
head -c "$2" "$real_path"
