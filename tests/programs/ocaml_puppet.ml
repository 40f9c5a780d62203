(* Works on command, and answers each with one line. *)
(* build: cp {src} . && ocamlc -g -I +threads unix.cma threads.cma ocaml_puppet.ml -o {out}.byte *)
(* build: cp {src} . && ocamlopt -g -I +threads unix.cmxa threads.cmxa ocaml_puppet.ml -o {out}.opt *)
(* build: cp {src} . && ocamlc -g -custom -I +threads unix.cma threads.cma ocaml_puppet.ml -o {out}.custom *)
(* build: cp {src} . && ocamlc -I +threads unix.cma threads.cma ocaml_puppet.ml -o {out}-plain.byte *)
(* build: cp {src} . && ocamlopt -I +threads unix.cmxa threads.cmxa ocaml_puppet.ml -o {out}-plain.opt *)
let kept = ref []
let[@inline never] keep value = kept := Obj.repr value :: !kept

let[@inline never] make_tuple i = (i, i, i)
let[@inline never] make_closure i = let add x = x + i in Sys.opaque_identity add
let[@inline never] make_string _ = Bytes.create 20
let[@inline never] make_floats _ = Array.create_float 5
let[@inline never] make_option i = Some i
let[@inline never] make_wide i = (i, i, i, i, i, i, i, i, i)

(* One turn takes 256 bytes, which divides the minor heap: the worst case for sampling at its limit. *)
let periodic turns =
  for i = 1 to turns do
    ignore (Sys.opaque_identity (make_tuple i));
    ignore (Sys.opaque_identity (make_option i));
    ignore (Sys.opaque_identity (make_wide i));
    ignore (Sys.opaque_identity (make_string i));
    ignore (Sys.opaque_identity (make_floats i));
    ignore (Sys.opaque_identity (make_option i));
    ignore (Sys.opaque_identity (Obj.repr (make_closure i)))
  done

let idle steps =
  let steps = if Sys.backend_type = Native then 20 * steps else steps in
  for step = 1 to steps do ignore (Sys.opaque_identity step) done

(* As periodic, but the wide blocks come in a burst, and the tuples slowly. One tuple in four is kept. *)
let uneven turns =
  for _ = 1 to turns do
    for i = 1 to 1024 do ignore (Sys.opaque_identity (make_wide i)) done;
    for i = 1 to 1152 do
      idle 40;
      let tuple = Sys.opaque_identity (make_tuple i) in
      if i mod 4 = 0 then keep tuple
    done;
    for i = 1 to 336 do ignore (Sys.opaque_identity (make_option i)) done
  done

let rec deep depth = if depth = 0 then 0 else (keep (make_tuple depth); 1 + deep (depth - 1))

(* Unix exports this external as a value. *)
let[@inline never] make_time _ = (Unix.gmtime 0.).tm_year

let answer = function
  | [ "kinds"; count ] ->
      for i = 1 to int_of_string count do
        keep (make_tuple i);
        keep (make_closure i);
        keep (make_string i);
        keep (make_floats i)
      done;
      "ok"
  | [ "periodic"; turns ] -> periodic (int_of_string turns); "done"
  | [ "uneven"; turns ] -> uneven (int_of_string turns); "done"
  | [ "times"; count ] -> for i = 1 to int_of_string count do ignore (Sys.opaque_identity (make_time i)) done; "ok"
  | [ "buffers"; count ] ->
      for _ = 1 to int_of_string count do ignore (Sys.opaque_identity (Bytes.create 1999)) done;
      "ok"
  | [ "deep"; depth ] -> string_of_int (deep (int_of_string depth))
  | [ "resize"; words ] -> Gc.set { (Gc.get ()) with minor_heap_size = int_of_string words }; "ok"
  | [ "drop" ] -> kept := []; "ok"
  | [ "compact" ] -> Gc.compact (); "ok"
  | [ "live" ] -> Gc.full_major (); string_of_int ((Gc.stat ()).live_words * 8)
  | _ -> failwith "unknown command"

(* After "thread" or "fork", the commands go to the new thread or process.
   The runtime deadlocks if a child that was forked by a third thread compacts its heap. *)
let rec serve greeting =
  print_endline greeting;
  match String.split_on_char ' ' (read_line ()) with
  | exception End_of_file -> ()
  | [ "thread" ] -> Thread.join (Thread.create serve "ok")
  | [ "fork" ] -> if Unix.fork () = 0 then serve (string_of_int (Unix.getpid ())) else ignore (Unix.wait ())
  | command -> serve (answer command)

let () = serve "up"
