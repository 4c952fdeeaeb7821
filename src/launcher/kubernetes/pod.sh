# shellcheck shell=sh
# Runs inside a pod, from the variable THREADCREW_SCRIPT. Usage: SENTINEL SUBCOMMAND [ARGUMENT...]
# The subcommands are `idle`, `initialize`, `run`, `terminate` and `count_ticks`.
unset THREADCREW_SCRIPT
sentinel=$1 was_signalled=
shift
# shellcheck disable=SC2034
newline='
'
# The pids that were sent SIGTERM. They still identify their descendants after they have exited.
signalled_pids=' '

# Sets $process_table to the running processes, each as PID:PARENT:SESSION:TICKS.
scan_processes() {
  process_table=
  for process in /proc/[0-9]*; do
    read -r stat 2>/dev/null <"$process/stat" || continue
    # Skip the `comm` field, which may contain any character.
    # shellcheck disable=SC2086
    set -- ${stat##*\) }
    [ $# -lt 15 ] || [ "$1" = Z ] ||
      process_table="$process_table ${process#/proc/}:$2:$4:$((${12} + ${13} + ${14} + ${15}))"
  done
}

parse_row() { # row
  pid=${1%%:*} ticks=${1##*:} parent=${1#*:} session=${1%:*}
  parent=${parent%%:*} session=${session##*:}
}

is_in_list() { # pid, list
  case $2 in *" $1 "*) ;; *) false ;; esac
}

# Adds to $selected_pids each process whose parent or session leader is in it. A child may have cleared its environment.
add_descendants() {
  previous_pids=
  while [ "$previous_pids" != "$selected_pids" ]; do
    previous_pids=$selected_pids
    for row in $process_table; do
      parse_row "$row"
      is_in_list "$pid" "$selected_pids" && continue
      if is_in_list "$parent" "$selected_pids" || is_in_list "$session" "$selected_pids"; then
        selected_pids="$selected_pids$pid "
      fi
    done
  done
}

# Succeeds if the process's working directory, or OLDPWD if its shell has run `cd`, is inside the directory.
is_in_directory() { # pid, directory
  for directory in "$(readlink "/proc/$1/cwd")" "$(tr '\0' '\n' <"/proc/$1/environ" | sed -n 's/^OLDPWD=//p')"; do
    case $directory/ in "$2"/*) return 0 ;; esac
  done
  false
} 2>/dev/null

# Sets $selected_pids to all processes of a launch or, given a directory, to the command's descendants that work in it.
select_process_tree() { # launch_id [runner_pid directory]
  # With -F, BusyBox's grep stops at the first NUL.
  matching_files=$(grep -ls "THREADCREW_LAUNCH=$1" /proc/[0-9]*/environ) selected_pids=$signalled_pids
  scan_processes
  for row in $process_table; do
    pid=${row%%:*}
    case $matching_files in
    *"/$pid/"*) is_in_list "$pid" "$selected_pids" || selected_pids="$selected_pids$pid " ;;
    esac
  done
  add_descendants
  [ $# -gt 1 ] || return 0
  tree_pids=$selected_pids selected_pids=$signalled_pids
  for row in $process_table; do
    parse_row "$row"
    if is_in_list "$pid" "$tree_pids" && [ "$pid" != "$2" ] && [ "$parent" != "$2" ] &&
      is_in_directory "$pid" "$3"; then
      is_in_list "$pid" "$selected_pids" || selected_pids="$selected_pids$pid "
    fi
  done
  add_descendants
}

# The pod's init process. It sleeps until SIGTERM, and reaps orphans meanwhile.
idle() {
  trap 'exit 0' TERM
  while :; do
    sleep 3600 &
    wait
  done
}

# Creates the home directory on a new volume, and prints the environment.
initialize() {
  if [ ! -d "$HOME" ]; then
    mkdir -p "$HOME.new" || return
    [ ! -d /etc/skel ] || cp -RL /etc/skel/. "$HOME.new" || return
    mv "$HOME.new" "$HOME" || return
  fi
  cat /proc/$$/environ
}

# The first line of stdin sets the directory, the environment and the command. The first line of stdout is the status.
run() {
  IFS= read -r launch_line || return
  # A command may signal its whole process group.
  trap was_signalled=yes HUP INT TERM
  (
    eval "$launch_line"
    # shellcheck disable=SC2154
    { mkdir -p "$work_directory" && cd "$cwd"; } 2>/dev/null || { echo no-directory && exit; }
    unset OLDPWD
    command -v "$1" >/dev/null || { echo no-program && exit; }
    echo "started $$"
    exec "$@"
  )
  code=$?
  terminate "$THREADCREW_LAUNCH"
  return $code
}

# Sends SIGTERM, then SIGKILL after 2 s. Returns after 4 s even if a process is still in uninterruptible sleep.
# It scans again in each iteration, because a process may have forked.
terminate() { # same arguments as select_process_tree
  start_time=
  while :; do
    read -r now _ </proc/uptime
    now=${now%.*}${now#*.} has_remaining=
    elapsed=$((now - ${start_time:=$now}))
    select_process_tree "$@"
    for row in $process_table; do
      pid=${row%%:*}
      if [ "$pid" = $$ ] || ! is_in_list "$pid" "$selected_pids"; then continue; fi
      has_remaining=yes
      if [ $elapsed -ge 200 ]; then
        kill -KILL "$pid"
      else
        is_in_list "$pid" "$signalled_pids" || kill -TERM "$pid"
      fi
    done 2>/dev/null
    if [ -z "$has_remaining" ] || [ $elapsed -ge 400 ]; then return 0; fi
    signalled_pids=$selected_pids
    sleep 0.02
  done
}

# Prints the total CPU time of the selected processes, in clock ticks.
count_ticks() { # same arguments as select_process_tree
  select_process_tree "$@"
  sum=0
  for row in $process_table; do
    parse_row "$row"
    if is_in_list "$pid" "$selected_pids"; then sum=$((sum + ticks)); fi
  done
  echo $sum
}

"$@"
code=$?
printf '\001%s%03d' "$sentinel" $code
printf '\001%s%03d' "$sentinel" $code >&2
# The cluster can drop buffered output when an exec ends, so keep the exec open for 10 s.
[ -n "$was_signalled" ] || exec sleep 10
