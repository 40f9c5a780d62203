(* Threads take turns at the minor heap, and a child goes on collecting what it inherited. *)
(* build: cp {src} . && ocamlc -g -I +threads unix.cma threads.cma ocaml_threads.ml -o {out} *)
(* build: cp {src} . && ocamlopt -g -I +threads unix.cmxa threads.cmxa ocaml_threads.ml -o {out} *)
(* allocator: ocaml *)
(* only: auto *)
let lists = Array.make 3 []

let rec of_threads n rest =
  if n mod 500 = 0 then Thread.yield ();
  if n = 0 then rest else of_threads (n - 1) (n :: rest) (* here: alloc_objects=15000 inuse_space=360000 *)

let rec of_parent n rest =
  if n = 0 then rest else of_parent (n - 1) (n :: rest) (* here: alloc_objects=4000 inuse_space=0 *)

let rec of_child n rest =
  if n = 0 then rest else of_child (n - 1) (n :: rest) (* here: alloc_objects=2000 inuse_space=48000 *)

let held = ref []

let () =
  List.iter Thread.join (List.init 3 (Thread.create (fun i -> lists.(i) <- of_threads 5000 [])));
  held := of_parent 4000 [];
  let child = Unix.fork () in
  held := if child = 0 then of_child 2000 [] else [];
  if child = 0 then Array.fill lists 0 3 [];
  Gc.compact ();
  if child <> 0 then assert (snd (Unix.waitpid [] child) = Unix.WEXITED 0)
