# Prepended to the scripts that delete directories.

# Moving a directory to another parent requires write access to it.
move_to_trash() { # trash directory, then the directories to move
  trash=$1 index=0
  shift
  mkdir -p "$trash"
  for path; do
    [ ! -d "$path" ] || { chmod u+rwx "$path"; mv "$path" "$trash/$((index += 1))"; }
  done
}

# Some tools create read-only directories.
delete_directory() {
  rm -rf "$1" 2>/dev/null || { chmod -R u+rwx "$1" 2>/dev/null || true; rm -rf "$1"; }
}
