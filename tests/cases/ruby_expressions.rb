# Kinds of expression, each next to others, and the objects that a turn of each makes. The first turn also
# makes a few caches for calls and constants, and the strings for one digit exist already.
# run: ruby --disable-gems {src}
# allocator: ruby
# only: auto
Point = Struct.new(:x, :y)
def rest(*all) = all
def keywords(**all) = all
def capture(&block)
  block # here: alloc_objects=2000..2010
end
def nothing = nil
text = "text"
pair = [1, 2]
huge = 1e300
large = 2**61
i = 0
while i < 1000
  x = "literal" # here: alloc_objects=1000
  x = "a literal that is too long to lie within its slot" # here: alloc_objects=1000
  x = [] # here: alloc_objects=1000
  x = [1, 2] # here: alloc_objects=1000
  x = [i, i] # here: alloc_objects=1000
  x = {} # here: alloc_objects=1000
  x = {a: 1} # here: alloc_objects=1000
  x = {a: i} # here: alloc_objects=1000
  x = (i..i) # here: alloc_objects=1000..1010
  x = (1..2) # here: alloc_objects=0
  x = "a#{text}" # here: alloc_objects=1000..1010
  x = "a#{i}" # here: alloc_objects=1990..2010
  x = :symbol # here: alloc_objects=0
  x = text + text # here: alloc_objects=1000
  x = pair + pair # here: alloc_objects=1000
  x = huge + huge # here: alloc_objects=1000
  x = huge * 2.0 # here: alloc_objects=1000..1010
  x = huge - 1.0 # here: alloc_objects=1000..1010
  x = huge / 2.0 # here: alloc_objects=1000..1010
  x = large + large # here: alloc_objects=1000..1010
  x = i + 1 # here: alloc_objects=0
  x = [*pair] # here: alloc_objects=1000
  x = text * 2 # here: alloc_objects=1000..1010
  x = text.upcase # here: alloc_objects=1000..1010
  x = text[1, 2] # here: alloc_objects=1000..1010
  x = i.to_s # here: alloc_objects=1000..1010
  x = pair.map { _1 } # here: alloc_objects=1000..1010
  x = Object.new # here: alloc_objects=1000..1010
  x = Point.new(i, i) # here: alloc_objects=1000..1010
  x = Array.new(2) # here: alloc_objects=1000..1010
  x = rest(i, i) # here: alloc_objects=1000..1010
  x = keywords(a: i) # here: alloc_objects=1000..1010
  x = "frozen".freeze # here: alloc_objects=0
  x = Rational(1, 3) # here: alloc_objects=1000..1010
  x = text.method(:size) # here: alloc_objects=1000..1010
  x = [ # here: alloc_objects=1000
    "a#{text}", # here: alloc_objects=1000..1010
    "literal", # here: alloc_objects=1000
    (i..i), # here: alloc_objects=1000..1010
    [1, 2], # here: alloc_objects=1000
    nothing, # here: alloc_objects=0..10
    {a: 1}, # here: alloc_objects=1000
    "b#{text}" # here: alloc_objects=1000..1010
  ]
  x = [ # here: alloc_objects=1000
    {a: i}, # here: alloc_objects=1000
    {b: 1}, # here: alloc_objects=1000
    {}, # here: alloc_objects=1000
    [*pair], # here: alloc_objects=1000
    [1, 2], # here: alloc_objects=1000
    [*pair, *pair], # here: alloc_objects=2000..2010
    [3, 4] # here: alloc_objects=1000
  ]
  x = huge + # here: alloc_objects=1000..1010
    huge / 2.0 # here: alloc_objects=1000..1010
  x = text + # here: alloc_objects=1000
    "a#{text}" # here: alloc_objects=1000..1010
  x = pair + # here: alloc_objects=1000
    [*pair] # here: alloc_objects=1000
  x = text # here: alloc_objects=0
    .upcase # here: alloc_objects=1000..1010
    .reverse # here: alloc_objects=1000..1010
  pair.each do # here: alloc_objects=0..10
    x = "twice" # here: alloc_objects=2000
  end
  x = if i.even? # here: alloc_objects=0..10
    "even" # here: alloc_objects=500
  else
    [i] # here: alloc_objects=500
  end
  i += 1
end
1000.times do # here: alloc_objects=0..10
  capture { nil } # here: alloc_objects=0..10
end
exit!(0)
