# Once it is given a line, keeps 300 objects of 40 bytes.
class Item; end

def fill_basket = 300.times { $basket << Item.new }

$basket = Array.new(300).clear
$stdout.syswrite("ready\n")
$stdin.sysread(1)
fill_basket
$stdout.syswrite("done\n")
$stdin.sysread(1)
